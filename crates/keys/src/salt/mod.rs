//! Spreading a hot key over several partitions by giving it suffixes.

mod builder;
mod sub_key;
mod text;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub use builder::SaltPlanBuilder;
pub use sub_key::SubKey;

/// The most salted forms in one plan.
const MAX_FORMS: usize = 1_000_000;
/// The most bytes in one plan's keys and forms together.
const MAX_BYTES: usize = 64 << 20;

/// The hot keys of a topic, and the salted forms of each. It is cheap to clone.
///
/// Make it once, store its `to_string()`, and `parse` that in every writer and reader. Changing a
/// plan, even by one bucket, moves sub-keys to other partitions and so breaks their order. Salting
/// also breaks compaction by key: each form is compacted, and deleted, by itself.
///
/// ```
/// # use kurier_keys::SaltPlan;
/// let plan = SaltPlan::builder().hot_key("cust-big", 8).build()?;
/// assert_eq!(plan.salt_by_sub_key("cust-big", "order-1001")?, b"cust-big#7");
/// assert_eq!(plan.salt_by_sub_key("cust-small", "order-1002")?, b"cust-small");
/// assert_eq!(plan.unsalt(b"cust-big#7"), b"cust-big");
/// # Ok::<(), kurier_keys::SaltError>(())
/// ```
#[derive(Clone)]
pub struct SaltPlan(Arc<Tables>);

struct Tables {
    entries: Vec<Entry>,
    roles: HashMap<Vec<u8>, Role>,
}

#[derive(Eq, PartialEq)]
struct Entry {
    key: Vec<u8>,
    /// By bucket: the key with its suffix.
    forms: Vec<Vec<u8>>,
}

/// What some bytes are in a plan. Each variant holds the index of the hot key's entry.
#[derive(Clone, Copy)]
enum Role {
    Hot(usize),
    Salted(usize),
}

impl SaltPlan {
    /// Starts on a new plan.
    pub fn builder() -> SaltPlanBuilder {
        SaltPlanBuilder::default()
    }

    /// The key to send. A hot key gets the suffix of bucket `Math.floorMod(subKey.hashCode(),
    /// buckets)`, as Java computes it, so each sub-key keeps its order. Other keys are unchanged.
    ///
    /// # Errors
    ///
    /// If `key` equals a salted form, which readers would take for the hot key.
    pub fn salt_by_sub_key<'a>(
        &'a self,
        key: &'a (impl AsRef<[u8]> + ?Sized),
        sub_key: &(impl SubKey + ?Sized),
    ) -> Result<&'a [u8], SaltError> {
        self.salt(key.as_ref(), |buckets| {
            bucket_of(sub_key.java_hash_code(), buckets)
        })
    }

    /// The key to send. A hot key gets a suffix at random, so its records are **in no order**.
    ///
    /// # Errors
    ///
    /// As [`SaltPlan::salt_by_sub_key`].
    pub fn salt_unordered<'a>(
        &'a self,
        key: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Result<&'a [u8], SaltError> {
        self.salt(key.as_ref(), |buckets| fastrand::usize(..buckets))
    }

    /// The hot key, if `key` is one of its salted forms; otherwise `key`, whatever it ends in.
    pub fn unsalt<'a>(&'a self, key: &'a [u8]) -> &'a [u8] {
        match self.0.roles.get(key) {
            Some(&Role::Salted(entry)) => &self.0.entries[entry].key,
            _ => key,
        }
    }

    /// The keys that the plan salts.
    pub fn hot_keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.entries.iter().map(|entry| &entry.key[..])
    }

    /// A hot key's salted forms, by bucket. Another key has none.
    pub fn salted_forms<'a>(
        &'a self,
        key: &[u8],
    ) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        self.forms(key)
            .unwrap_or_default()
            .iter()
            .map(Vec::as_slice)
    }

    /// A hot key's form for a sub-key's hash code, which is asked for only if the key is hot.
    #[doc(hidden)]
    pub fn form_for(&self, key: &[u8], hash_code: impl FnOnce() -> Option<i32>) -> Option<&[u8]> {
        let forms = self.forms(key)?;
        Some(&forms[bucket_of(hash_code()?, forms.len())])
    }

    fn forms(&self, key: &[u8]) -> Option<&[Vec<u8>]> {
        match self.0.roles.get(key)? {
            &Role::Hot(entry) => Some(&self.0.entries[entry].forms),
            Role::Salted(_) => None,
        }
    }

    fn salt<'a>(
        &'a self,
        key: &'a [u8],
        bucket: impl FnOnce(usize) -> usize,
    ) -> Result<&'a [u8], SaltError> {
        match self.0.roles.get(key) {
            None => Ok(key),
            Some(&Role::Hot(entry)) => {
                let forms = &self.0.entries[entry].forms;
                Ok(&forms[bucket(forms.len())])
            }
            Some(Role::Salted(entry)) => Err(SaltError(format!(
                "the key equals a salted form of hot key {} in the plan, and readers would take it \
                 for that key; salt a key only once, and choose a separator that no key contains",
                entry + 1
            ))),
        }
    }
}

fn bucket_of(hash_code: i32, buckets: usize) -> usize {
    hash_code.rem_euclid(buckets as i32) as usize
}

/// A plan's entries as they are gathered, each checked against the rest.
#[derive(Default)]
struct Draft {
    entries: Vec<Entry>,
    roles: HashMap<Vec<u8>, Role>,
    bytes: usize,
}

impl Draft {
    fn add(
        &mut self,
        key: &[u8],
        suffixes: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<(), SaltError> {
        let index = self.entries.len();
        let mut forms = Vec::new();
        self.claim(key, Role::Hot(index))?;
        for suffix in suffixes {
            let form = [key, suffix.as_ref()].concat();
            self.claim(&form, Role::Salted(index))?;
            forms.push(form);
        }
        if forms.is_empty() {
            return Err(SaltError(format!(
                "hot key {} needs at least one bucket",
                index + 1
            )));
        }
        self.entries.push(Entry {
            key: key.to_vec(),
            forms,
        });
        Ok(())
    }

    /// Gives `bytes` their one role in the plan. With two, a reader could not undo the salting.
    fn claim(&mut self, bytes: &[u8], role: Role) -> Result<(), SaltError> {
        self.bytes += bytes.len();
        if self.roles.len() - self.entries.len() > MAX_FORMS || self.bytes > MAX_BYTES {
            return Err(too_large());
        }
        let describe = |role| match role {
            Role::Hot(entry) => format!("hot key {}", entry + 1),
            Role::Salted(entry) => format!("a salted form of hot key {}", entry + 1),
        };
        if let Some(earlier) = self.roles.insert(bytes.to_vec(), role) {
            return Err(SaltError(format!(
                "{} equals {}; list each key and each suffix once",
                describe(role),
                describe(earlier)
            )));
        }
        Ok(())
    }

    fn finish(self) -> SaltPlan {
        SaltPlan(Arc::new(Tables {
            entries: self.entries,
            roles: self.roles,
        }))
    }
}

fn too_large() -> SaltError {
    SaltError(format!(
        "a plan holds at most {MAX_FORMS} salted forms, of {MAX_BYTES} bytes in all"
    ))
}

impl PartialEq for SaltPlan {
    fn eq(&self, other: &Self) -> bool {
        self.0.entries == other.0.entries
    }
}

impl Eq for SaltPlan {}

/// Leaves the keys out: they can be personal data.
impl fmt::Debug for SaltPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaltPlan")
            .field("hot_keys", &self.0.entries.len())
            .finish_non_exhaustive()
    }
}

/// A plan that cannot be made or read, or a key that cannot be salted. It names keys by their place
/// in the plan, from 1, and never by their bytes.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct SaltError(String);

impl fmt::Display for SaltError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for SaltError {}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn only_the_plans_own_forms_are_stripped_and_none_is_taken_as_a_key() {
        let plan = SaltPlan::builder().hot_key("big", 8).build().unwrap();
        for other in ["big", "big#8", "big#07", "small#1", "big#1#1"] {
            assert_eq!(plan.unsalt(other.as_bytes()), other.as_bytes());
        }
        assert!(
            plan.salt_by_sub_key("big#7", "o").is_err() && plan.salt_unordered("big#0").is_err()
        );
        assert_eq!(plan.salt_unordered("big#8").unwrap(), b"big#8");
    }

    #[test]
    fn random_salting_uses_every_bucket_with_the_chosen_separator_and_first_number() {
        let plan = SaltPlan::builder()
            .hot_key("MEGA", 5)
            .separator("_")
            .first_number(1);
        let plan = plan.build().unwrap();
        let seen: BTreeSet<_> = (0..1000)
            .map(|_| plan.salt_unordered("MEGA").unwrap())
            .collect();
        assert!(
            seen.into_iter()
                .eq([b"MEGA_1", b"MEGA_2", b"MEGA_3", b"MEGA_4", b"MEGA_5"])
        );
    }

    #[test]
    fn a_plan_that_a_reader_could_not_undo_is_refused() {
        let refusal = |builder: SaltPlanBuilder| builder.build().unwrap_err().to_string();
        let one = || SaltPlan::builder().hot_key("a", 11);
        assert!(refusal(one().hot_key("a", 2)).starts_with("hot key 2 equals hot key 1"));
        assert!(refusal(one().hot_key("a#1", 2)).contains("equals a salted form of hot key 1"));
        assert!(refusal(one().separator("").hot_key("a1", 1)).contains("equals"));
        assert!(refusal(one().hot_key("b", 0)).contains("at least one bucket"));
        assert!(refusal(one().hot_key("b", u32::MAX)).contains("at most 1000000"));
    }
}
