//! For each kind of item, code that compiles only while users can do with it what they could.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::Value;

use super::docs::{Docs, Export, list, text, variant};
use super::syntax::{Generics, Syntax, Unnameable, angled};

/// Traits that rustdoc lists, and that stable Rust cannot name.
const UNSTABLE_TRAITS: [&str; 4] = [
    "Freeze",
    "StructuralPartialEq",
    "TrivialClone",
    "UnsafeUnpin",
];

/// Each check is one or more Rust items, on one line.
pub(super) fn checks(docs: &Docs, export: &Export) -> Result<Vec<String>> {
    let Some(definition) = &export.definition else {
        return Ok(Vec::new());
    };
    let mut writer = Writer {
        syntax: Syntax {
            docs,
            crate_name: &definition.crate_name,
            self_type: "Self",
            elided: "'_",
        },
        path: &export.path,
        checks: Vec::new(),
    };
    writer.add_item(docs.item(&definition.crate_name, &definition.id))?;
    Ok(writer.checks)
}

struct Writer<'a> {
    syntax: Syntax<'a>,
    path: &'a str,
    checks: Vec<String>,
}

/// `None` in place of the error for something that users cannot name, and so cannot rely on.
fn if_nameable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is::<Unnameable>() => Ok(None),
        other => other.map(Some),
    }
}

fn is_non_exhaustive(item: &Value) -> bool {
    list(&item["attrs"])
        .iter()
        .any(|each| each == "non_exhaustive")
}

impl<'a> Writer<'a> {
    fn item(&self, id: &Value) -> &'a Value {
        self.syntax.docs.item(self.syntax.crate_name, id)
    }

    fn add(&mut self, check: Result<String>) -> Result<()> {
        self.checks.extend(if_nameable(check)?);
        Ok(())
    }

    fn add_item(&mut self, item: &Value) -> Result<()> {
        let path = self.path;
        let (kind, content) = variant(&item["inner"]);
        match kind {
            "function" => return self.add(call(self.syntax, path, &Generics::default(), content)),
            "constant" => {
                return self.add(constant(self.syntax, path, &Generics::default(), content));
            }
            "struct" | "enum" | "type_alias" => self.add(self.contents(item))?,
            "trait" => self.add_trait(content)?,
            _ => bail!("cannot save {path}, which is a {kind}"),
        }
        let mut impls: Vec<_> = list(&content["impls"])
            .iter()
            .map(|id| self.item(id))
            .collect();
        // A trait's impls for our own types are checked with those types.
        for id in list(&content["implementations"]) {
            let item = self.item(id);
            let type_id = &item["inner"]["impl"]["for"]["resolved_path"]["id"];
            let defined_at = self
                .syntax
                .docs
                .defining_path(self.syntax.crate_name, type_id);
            if self.syntax.docs.public_path(&defined_at).is_none() {
                impls.push(item);
            }
        }
        self.add_impls(&impls, &content["generics"])
    }

    /// Takes a value apart, which checks its fields, its variants and whether it is exhaustive.
    fn contents(&self, item: &Value) -> Result<String> {
        let (kind, content) = variant(&item["inner"]);
        let path = self.path;
        let generics = self.syntax.of_generics(&content["generics"])?;
        let own_type = format!("{path}{}", generics.applied());
        let syntax = Syntax {
            self_type: &own_type,
            ..self.syntax
        };
        let mut body = String::new();
        match kind {
            "type_alias" => {
                body += &format!("let _: &{} = value;", syntax.of_type(&content["type"])?)
            }
            "struct" => body += &format!("match value {{ {} }}", self.arm(syntax, path, item)?),
            _ => {
                let mut arms = Vec::new();
                for id in list(&content["variants"]) {
                    let item = self.item(id);
                    let name = format!("{path}::{}", text(&item["name"]));
                    arms.push(self.arm(syntax, &name, item)?);
                    if let Some(number) = item["inner"]["variant"]["discriminant"]["value"].as_str()
                    {
                        body += &format!("const {{ assert!({name} as i64 == {number}) }}; ");
                    }
                }
                if is_non_exhaustive(item) || content["has_stripped_variants"] == true {
                    arms.push("_ => {}".to_owned());
                }
                body += &format!("match value {{ {} }}", arms.join(" "));
            }
        }
        let declared = generics.declared();
        Ok(format!(
            "fn check{declared}(value: &{own_type}){} {{ {body} }}",
            generics.where_clause()
        ))
    }

    /// A match arm for a struct or a variant, which names the type of each public field.
    fn arm(&self, syntax: Syntax<'_>, name: &str, item: &Value) -> Result<String> {
        let (form, content) = variant(&variant(&item["inner"]).1["kind"]);
        let ids = list(content.get("fields").unwrap_or(content));
        let mut bindings = Vec::new();
        let mut body = String::new();
        let mut is_open = is_non_exhaustive(item) || content["has_stripped_fields"] == true;
        for (index, id) in ids.iter().enumerate() {
            if id.is_null() {
                is_open = true;
                continue;
            }
            let field = self.item(id);
            let field_type = syntax.of_type(&field["inner"]["struct_field"])?;
            if form == "tuple" {
                bindings.push(format!("{index}: f{index}"));
            } else {
                bindings.push(format!("r#{}: f{index}", text(&field["name"])));
            }
            body += &format!(" let _: &{field_type} = f{index};");
        }
        if is_open {
            bindings.push("..".to_owned());
        }
        Ok(format!(
            "{name} {{ {} }} => {{{body} }}",
            bindings.join(", ")
        ))
    }

    /// `type_generics` are those of the type that the impls are for.
    fn add_impls(&mut self, impls: &[&Value], type_generics: &Value) -> Result<()> {
        // Traits that are implemented under the same conditions share one check.
        let mut traits = BTreeMap::<_, Vec<_>>::new();
        for item in impls {
            let block = &item["inner"]["impl"];
            let trait_name = text(&block["trait"]["path"]);
            if block.is_null()
                || block["is_negative"] == true
                || !block["blanket_impl"].is_null()
                || UNSTABLE_TRAITS.contains(&trait_name)
            {
                continue;
            }
            let Some(own_type) = if_nameable(self.syntax.of_type(&block["for"]))? else {
                continue;
            };
            let syntax = Syntax {
                self_type: &own_type,
                ..self.syntax
            };
            let Some(mut generics) = if_nameable(syntax.of_generics(&block["generics"]))? else {
                continue;
            };
            // Rustdoc leaves the type's own bounds out of an impl of `Send` or the like.
            if block["is_synthetic"] == true {
                generics
                    .predicates
                    .extend(syntax.of_generics(type_generics)?.predicates);
            }
            if block["trait"].is_null() {
                self.add_members(syntax, &format!("<{own_type}>"), &generics, block)?;
            } else if let Some(bound) = if_nameable(self.implemented_trait(syntax, block))? {
                let head = format!("fn check{}(value: Box<{own_type}>)", generics.declared());
                traits
                    .entry([head, generics.where_clause()])
                    .or_default()
                    .push(bound);
            }
        }
        for ([head, where_clause], bounds) in traits {
            let bounds = bounds.join(" + ");
            self.checks.push(format!(
                "{head} -> Box<impl ?Sized + {bounds}>{where_clause} {{ value }}"
            ));
        }
        Ok(())
    }

    /// The trait of an impl, with the associated types that the impl chooses.
    fn implemented_trait(&self, syntax: Syntax<'_>, block: &Value) -> Result<String> {
        let syntax = Syntax {
            elided: "'static",
            ..syntax
        };
        let path = syntax.of_path(&block["trait"])?;
        let (name, arguments) = path.split_once('<').unwrap_or((&path, ""));
        let mut parts: Vec<_> = arguments
            .strip_suffix('>')
            .map(str::to_owned)
            .into_iter()
            .collect();
        for id in list(&block["items"]) {
            let item = self.item(id);
            if let ("assoc_type", content) = variant(&item["inner"])
                && let Some(chosen) = if_nameable(syntax.of_type(&content["type"]))?
            {
                parts.push(format!("{} = {chosen}", text(&item["name"])));
            }
        }
        Ok(format!("{name}{}", angled(&parts)))
    }

    /// Uses each function and constant of an impl or a trait, as `owner::name`.
    fn add_members(
        &mut self,
        syntax: Syntax<'_>,
        owner: &str,
        generics: &Generics,
        block: &Value,
    ) -> Result<()> {
        for id in list(&block["items"]) {
            let item = self.item(id);
            let path = format!("{owner}::{}", text(&item["name"]));
            match variant(&item["inner"]) {
                ("function", content) => self.add(call(syntax, &path, generics, content))?,
                ("assoc_const", content) => self.add(constant(syntax, &path, generics, content))?,
                _ => {}
            }
        }
        Ok(())
    }

    fn add_trait(&mut self, content: &Value) -> Result<()> {
        let syntax = Syntax {
            self_type: "Inner",
            ..self.syntax
        };
        let mut generics = syntax.of_generics(&content["generics"])?;
        let name = format!("{}{}", self.path, generics.applied());
        let has_parameters = !generics.declarations.is_empty();
        generics.declarations.push(format!("Inner: {name}"));
        self.add_members(syntax, &format!("<Inner as {name}>"), &generics, content)?;
        self.add(self.implementation(&name, generics, content))?;

        let mut items = list(&content["items"]).iter().map(|id| self.item(id));
        let has_types = items.any(|item| item["inner"]["assoc_type"].is_object());
        if content["is_dyn_compatible"] == true && !has_parameters && !has_types {
            self.checks.push(format!("fn check(_: &dyn {name}) {{}}"));
        }
        Ok(())
    }

    /// Implements a trait with only what it requires, which fails if it comes to require more.
    fn implementation(
        &self,
        name: &str,
        mut generics: Generics,
        content: &Value,
    ) -> Result<String> {
        let syntax = self.syntax;
        syntax.add_predicate(&mut generics, "Self", &content["bounds"])?;
        let mut body = String::new();
        for id in list(&content["items"]) {
            let item = self.item(id);
            let member = text(&item["name"]);
            match variant(&item["inner"]) {
                ("assoc_type", _) => body += &format!(" type {member} = Inner::{member};"),
                ("assoc_const", content) if content["value"].is_null() => {
                    let its_type = syntax.of_type(&content["type"])?;
                    body += &format!(" const {member}: {its_type} = Inner::{member};");
                }
                ("function", content) if content["has_body"] == false => {
                    let own = syntax.of_generics(&content["generics"])?;
                    let parameters = parameters(syntax, content, "self")?.join(", ");
                    let output = syntax.of_type(&content["sig"]["output"])?;
                    body += &format!(
                        " {}fn {member}{}({parameters}) -> {output}{} {{ loop {{}} }}",
                        keyword(content, "unsafe"),
                        own.declared(),
                        own.where_clause(),
                    );
                }
                _ => {}
            }
        }
        Ok(format!(
            "struct Outer<T>(T); impl{} {name} for Outer<Inner>{} {{{body} }}",
            generics.declared(),
            generics.where_clause(),
        ))
    }
}

/// `const `, `async ` or `unsafe `, if the function is that.
fn keyword(function: &Value, word: &str) -> String {
    if function["header"][format!("is_{word}")] == true {
        return format!("{word} ");
    }
    String::new()
}

/// A function's parameters, named `a0`, `a1` and so on. Its `self` is named `receiver`.
fn parameters(syntax: Syntax<'_>, function: &Value, receiver: &str) -> Result<Vec<String>> {
    let mut parameters = Vec::new();
    for (index, input) in list(&function["sig"]["inputs"]).iter().enumerate() {
        let name = if input[0] == "self" {
            receiver.to_owned()
        } else {
            format!("a{index}")
        };
        parameters.push(format!("{name}: {}", syntax.of_type(&input[1])?));
    }
    Ok(parameters)
}

/// A function with the saved signature, which passes its arguments on to `path`.
fn call(syntax: Syntax<'_>, path: &str, outer: &Generics, function: &Value) -> Result<String> {
    let own = syntax.of_generics(&function["generics"])?;
    let mut generics = outer.clone();
    generics.extend(&own);
    let mut parameters = parameters(syntax, function, "a0")?;

    // A method's result borrows from `&self`. A free function has to say so.
    let mut output_syntax = syntax;
    let first = &function["sig"]["inputs"][0];
    let receiver = &first[1]["borrowed_ref"];
    if first[0] == "self" && receiver.is_object() && receiver["lifetime"].is_null() {
        generics.lifetimes.push("'this".to_owned());
        parameters[0] = parameters[0].replacen('&', "&'this ", 1);
        output_syntax.elided = "'this";
    }
    let mut output = output_syntax.of_type(&function["sig"]["output"])?;
    if function["header"]["is_async"] == true {
        // Rustdoc does not say whether the future is `Send`. If it has no type parameter, it must be.
        let has_impl_trait = parameters.iter().any(|each| each.contains("(impl "));
        let is_generic = has_impl_trait || !generics.declarations.is_empty();
        let send = if is_generic { "" } else { " + Send" };
        output = format!("impl Future<Output = {output}>{send}");
    }

    let arguments: Vec<_> = (0..parameters.len())
        .map(|index| format!("a{index}"))
        .collect();
    let turbofish = if own.names.is_empty() {
        String::new()
    } else {
        format!("::{}", angled(&own.names))
    };
    Ok(format!(
        "{}{}fn check{}({}) -> {output}{} {{ {path}{turbofish}({}) }}",
        keyword(function, "const"),
        keyword(function, "unsafe"),
        generics.declared(),
        parameters.join(", "),
        generics.where_clause(),
        arguments.join(", "),
    ))
}

fn constant(
    syntax: Syntax<'_>,
    path: &str,
    generics: &Generics,
    content: &Value,
) -> Result<String> {
    Ok(format!(
        "fn check{}(){} {{ let _: {} = {path}; }}",
        generics.declared(),
        generics.where_clause(),
        syntax.of_type(&content["type"])?,
    ))
}
