//! What runs have reached, so that a pass cannot be for want of trying.

use std::any::type_name;
use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::ops::AddAssign;

/// Declares an enum with a list of its variants, `ALL`.
macro_rules! listed {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}
pub(crate) use listed;

/// A value that is counted, by the names of its type and its variant.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct Name {
    kind: &'static str,
    variant: String,
}

impl Name {
    fn of<T: Debug>(what: &T) -> Self {
        Self {
            kind: type_name::<T>(),
            variant: format!("{what:?}"),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.rsplit("::").next().unwrap_or_default();
        write!(f, "{kind}::{}", self.variant)
    }
}

/// How often each fault struck and each way of recovering was taken.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Counts(BTreeMap<Name, u64>);

impl Counts {
    pub(crate) fn add(&mut self, what: impl Debug, times: u64) {
        if times > 0 {
            *self.0.entry(Name::of(&what)).or_default() += times;
        }
    }

    pub(crate) fn note(&mut self, what: impl Debug) {
        self.add(what, 1);
    }

    /// The names of those of `expected` that never came up.
    pub(crate) fn missing<T: Debug>(&self, expected: impl IntoIterator<Item = T>) -> Vec<String> {
        let names = expected.into_iter().map(|what| Name::of(&what));
        let missing = names.filter(|name| !self.0.contains_key(name));
        missing.map(|name| name.to_string()).collect()
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        for (name, times) in other.0 {
            *self.0.entry(name).or_default() += times;
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, times) in &self.0 {
            writeln!(f, "{times:>12}  {name}")?;
        }
        Ok(())
    }
}
