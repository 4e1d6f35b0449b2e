//! Writes rustdoc's types, bounds and generics as Rust.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use super::docs::{Docs, list, text, variant};

/// The error for a type or a trait that is public, but that users cannot name.
#[derive(Debug)]
pub(super) struct Unnameable;

impl std::fmt::Display for Unnameable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the item has no public path")
    }
}

#[derive(Clone, Copy)]
pub(super) struct Syntax<'a> {
    pub(super) docs: &'a Docs,
    /// The crate whose JSON the ids belong to.
    pub(super) crate_name: &'a str,
    /// What `Self` stands for.
    pub(super) self_type: &'a str,
    /// What a lifetime that is left out stands for.
    pub(super) elided: &'a str,
}

/// The generic parameters of a function or an impl, with their bounds.
#[derive(Clone, Default)]
pub(super) struct Generics {
    pub(super) lifetimes: Vec<String>,
    /// Each type or constant, as it is declared.
    pub(super) declarations: Vec<String>,
    /// The names of those types and constants.
    pub(super) names: Vec<String>,
    pub(super) predicates: BTreeSet<String>,
}

impl Generics {
    pub(super) fn extend(&mut self, more: &Self) {
        self.lifetimes.extend_from_slice(&more.lifetimes);
        self.declarations.extend_from_slice(&more.declarations);
        self.names.extend_from_slice(&more.names);
        self.predicates.extend(more.predicates.clone());
    }

    /// As after `fn name` or `impl`.
    pub(super) fn declared(&self) -> String {
        angled(&[&self.lifetimes[..], &self.declarations].concat())
    }

    /// As after the name of the type that has these parameters.
    pub(super) fn applied(&self) -> String {
        angled(&[&self.lifetimes[..], &self.names].concat())
    }

    pub(super) fn where_clause(&self) -> String {
        if self.predicates.is_empty() {
            return String::new();
        }
        format!(
            " where {}",
            Vec::from_iter(self.predicates.clone()).join(", ")
        )
    }
}

pub(super) fn angled(parts: &[String]) -> String {
    if parts.is_empty() {
        return String::new();
    }
    format!("<{}>", parts.join(", "))
}

/// The `for<'a>` before a bound, if it has one.
fn binder(parameters: &Value) -> String {
    let names = list(parameters)
        .iter()
        .map(|each| text(&each["name"]).to_owned());
    match angled(&names.collect::<Vec<_>>()) {
        none if none.is_empty() => none,
        lifetimes => format!("for{lifetimes} "),
    }
}

impl Syntax<'_> {
    pub(super) fn of_type(self, value: &Value) -> Result<String> {
        let (kind, content) = variant(value);
        Ok(match kind {
            "" => "()".to_owned(),
            "generic" if content == "Self" => self.self_type.to_owned(),
            "generic" | "primitive" => text(content).to_owned(),
            "resolved_path" => self.of_path(content)?,
            "slice" => format!("[{}]", self.of_type(content)?),
            "array" => format!(
                "[{}; {}]",
                self.of_type(&content["type"])?,
                text(&content["len"])
            ),
            "tuple" if list(content).len() == 1 => format!("({},)", self.of_types(content)?),
            "tuple" => format!("({})", self.of_types(content)?),
            "impl_trait" => format!("(impl {})", self.of_bounds(content)?),
            "borrowed_ref" => {
                let lifetime = self.of_lifetime(&content["lifetime"]);
                let mutable = if content["is_mutable"] == true {
                    "mut "
                } else {
                    ""
                };
                let reference = format!("&{lifetime} {mutable}{}", self.of_type(&content["type"])?);
                reference.replace("&'_ ", "&")
            }
            "raw_pointer" => {
                let mutable = if content["is_mutable"] == true {
                    "mut"
                } else {
                    "const"
                };
                format!("*{mutable} {}", self.of_type(&content["type"])?)
            }
            "dyn_trait" => {
                let mut bounds = Vec::new();
                for each in list(&content["traits"]) {
                    bounds.push(binder(&each["generic_params"]) + &self.of_path(&each["trait"])?);
                }
                bounds.extend(content["lifetime"].as_str().map(str::to_owned));
                format!("(dyn {})", bounds.join(" + "))
            }
            "qualified_path" => {
                let owner = self.of_type(&content["self_type"])?;
                let name = text(&content["name"]);
                let arguments = self.of_arguments(&content["args"])?;
                // Rustdoc gives the trait no name or arguments if the source gave it none.
                let is_short = text(&content["trait"]["path"]).is_empty();
                if is_short && owner.chars().all(char::is_alphanumeric) {
                    format!("{owner}::{name}{arguments}")
                } else {
                    format!(
                        "<{owner} as {}>::{name}{arguments}",
                        self.of_path(&content["trait"])?
                    )
                }
            }
            _ => bail!("cannot write the type {value}"),
        })
    }

    fn of_types(self, values: &Value) -> Result<String> {
        let types: Result<Vec<_>> = list(values).iter().map(|each| self.of_type(each)).collect();
        Ok(types?.join(", "))
    }

    fn of_lifetime(self, value: &Value) -> String {
        match value.as_str() {
            None | Some("'_") => self.elided.to_owned(),
            Some(name) => name.to_owned(),
        }
    }

    /// A type or a trait, with its arguments.
    pub(super) fn of_path(self, value: &Value) -> Result<String> {
        let defined_at = self.docs.defining_path(self.crate_name, &value["id"]);
        let name = match self.docs.public_path(&defined_at) {
            Some(path) => path.clone(),
            None => outside_path(&defined_at)?,
        };
        Ok(name + &self.of_arguments(&value["args"])?)
    }

    fn of_arguments(self, value: &Value) -> Result<String> {
        let (kind, content) = variant(value);
        if kind == "parenthesized" {
            // The arguments of `Fn` have lifetimes of their own.
            let inner = Self {
                elided: "'_",
                ..self
            };
            let inputs = inner.of_types(&content["inputs"])?;
            if content["output"].is_null() {
                return Ok(format!("({inputs})"));
            }
            return Ok(format!(
                "({inputs}) -> {}",
                inner.of_type(&content["output"])?
            ));
        }
        let mut parts = Vec::new();
        for argument in list(&content["args"]) {
            parts.push(match variant(argument) {
                ("lifetime", name) => self.of_lifetime(name),
                ("type", argument) => self.of_type(argument)?,
                (_, constant) => text(&constant["expr"]).to_owned(),
            });
        }
        for constraint in list(&content["constraints"]) {
            let name = text(&constraint["name"]);
            parts.push(match variant(&constraint["binding"]) {
                ("equality", term) => format!("{name} = {}", self.of_type(&term["type"])?),
                (_, bounds) => format!("{name}: {}", self.of_bounds(bounds)?),
            });
        }
        Ok(angled(&parts))
    }

    fn of_bounds(self, values: &Value) -> Result<String> {
        let bounds: Result<Vec<_>> = list(values)
            .iter()
            .map(|each| self.of_bound(each))
            .collect();
        Ok(bounds?.join(" + "))
    }

    fn of_bound(self, value: &Value) -> Result<String> {
        Ok(match variant(value) {
            ("trait_bound", bound) if bound["modifier"] == "maybe" => "?Sized".to_owned(),
            ("trait_bound", bound) => {
                binder(&bound["generic_params"]) + &self.of_path(&bound["trait"])?
            }
            ("outlives", lifetime) => self.of_lifetime(lifetime),
            (_, captures) => {
                let names: Vec<_> = list(captures)
                    .iter()
                    .map(|each| text(variant(each).1))
                    .collect();
                format!("use<{}>", names.join(", "))
            }
        })
    }

    pub(super) fn of_generics(self, value: &Value) -> Result<Generics> {
        let mut generics = Generics::default();
        for parameter in list(&value["params"]) {
            let name = text(&parameter["name"]);
            match variant(&parameter["kind"]) {
                ("lifetime", _) if name == "'_" => {}
                ("lifetime", lifetime) => {
                    generics.lifetimes.push(name.to_owned());
                    for outlived in list(&lifetime["outlives"]) {
                        generics
                            .predicates
                            .insert(format!("{name}: {}", text(outlived)));
                    }
                }
                // This is an `impl Trait` among the arguments, which is written there.
                ("type", kind) if kind["is_synthetic"] == true => {}
                ("type", kind) => {
                    generics.names.push(name.to_owned());
                    generics.declarations.push(name.to_owned());
                    self.add_predicate(&mut generics, name, &kind["bounds"])?;
                }
                (_, constant) => {
                    let declaration = format!("const {name}: {}", self.of_type(&constant["type"])?);
                    generics.names.push(name.to_owned());
                    generics.declarations.push(declaration);
                }
            }
        }
        for predicate in list(&value["where_predicates"]) {
            let ("bound_predicate", predicate) = variant(predicate) else {
                bail!("cannot write the predicate {predicate}");
            };
            let subject =
                binder(&predicate["generic_params"]) + &self.of_type(&predicate["type"])?;
            self.add_predicate(&mut generics, &subject, &predicate["bounds"])?;
        }
        Ok(generics)
    }

    pub(super) fn add_predicate(
        self,
        generics: &mut Generics,
        subject: &str,
        bounds: &Value,
    ) -> Result<()> {
        for bound in list(bounds) {
            generics
                .predicates
                .insert(format!("{subject}: {}", self.of_bound(bound)?));
        }
        Ok(())
    }
}

/// The public path of another crate's item. Rustdoc gives the path at which it is defined, which
/// often leads through private modules. Nearly every item is also in its top-level module.
fn outside_path(defined_at: &[&str]) -> Result<String> {
    let crate_name = match defined_at.first().copied().unwrap_or("kurier") {
        "core" | "alloc" => "std",
        "serde_core" => "serde",
        "rustls" => "kurier::rustls_0_23",
        own if own.starts_with("kurier") => bail!(Unnameable),
        other => other,
    };
    Ok(match defined_at {
        [_, module, .., name] => format!("{crate_name}::{module}::{name}"),
        _ => format!("{crate_name}::{}", defined_at[1..].join("::")),
    })
}
