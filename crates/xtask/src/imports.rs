//! `cargo xtask imports`: checks that no crate's top-level modules import each other in a circle.
//!
//! It reads tokens and not a syntax tree, so that paths inside macros count too. Test code is left
//! out, because a unit test may use the whole crate.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub fn run() -> Result<()> {
    let mut report = Vec::new();
    for entry in fs::read_dir(crate::root().join("crates"))? {
        let source = entry?.path().join("src");
        for root_file in [source.join("lib.rs"), source.join("main.rs")] {
            if root_file.exists() {
                report.extend(Imports::of_crate(&root_file)?.circles());
            }
        }
    }
    ensure!(report.is_empty(), "{}", report.join("\n"));
    Ok(())
}

/// What one crate's top-level modules take from the crate's root.
#[derive(Default)]
struct Imports {
    /// For each top-level module, the names that it uses from the root, each with a file that does.
    used: BTreeMap<String, BTreeMap<String, PathBuf>>,
    /// For each name that the root imports, the first segment of the path that it comes from.
    origins: BTreeMap<String, String>,
}

/// Where some tokens stand.
#[derive(Clone)]
struct Scope {
    /// The module's path from the crate's root.
    modules: Vec<String>,
    file: PathBuf,
    /// The folder that holds the files of this module's children.
    folder: PathBuf,
}

impl Imports {
    fn of_crate(root_file: &Path) -> Result<Self> {
        let mut imports = Self::default();
        imports.read_file(&Scope {
            modules: Vec::new(),
            file: root_file.to_owned(),
            folder: root_file.with_file_name(""),
        })?;
        Ok(imports)
    }

    fn read_file(&mut self, scope: &Scope) -> Result<()> {
        let file = scope.file.display();
        let text =
            fs::read_to_string(&scope.file).with_context(|| format!("cannot read {file}"))?;
        let tokens = text.parse().map_err(|error| anyhow!("{file}: {error}"))?;
        self.read_tokens(tokens, scope)
    }

    fn read_tokens(&mut self, tokens: TokenStream, scope: &Scope) -> Result<()> {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Punct(hash), [TokenTree::Group(attribute), item @ ..])
                    if hash.as_char() == '#' && marks_a_test(attribute.stream()) =>
                {
                    after_item(item)
                }
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, next @ ..])
                    if word == "mod" =>
                {
                    self.read_module(name.to_string(), body, scope)?;
                    next
                }
                (TokenTree::Ident(word), _) if word == "use" && scope.modules.is_empty() => {
                    let end = after.iter().position(|token| is(token, ";"));
                    let (tree, next) = after.split_at(end.unwrap_or(after.len()));
                    self.read_root_use(tree, None)?;
                    next
                }
                (TokenTree::Ident(word), _) if word == "crate" || word == "super" => {
                    self.read_path(rest, scope)?
                }
                (TokenTree::Group(group), _) => {
                    self.read_tokens(group.stream(), scope)?;
                    after
                }
                _ => after,
            };
        }
        Ok(())
    }

    /// `body` is the module's braces, or the semicolon that says that it has a file.
    fn read_module(&mut self, name: String, body: &TokenTree, parent: &Scope) -> Result<()> {
        let mut scope = parent.clone();
        scope.folder.push(&name);
        scope.modules.push(name);
        self.used.entry(scope.modules[0].clone()).or_default();
        if let TokenTree::Group(braces) = body {
            return self.read_tokens(braces.stream(), &scope);
        }
        scope.file = scope.folder.with_extension("rs");
        if !scope.file.exists() {
            scope.file = scope.folder.join("mod.rs");
        }
        self.read_file(&scope)
    }

    /// Notes where each name in one of the root's `use` trees comes from.
    fn read_root_use(&mut self, tree: &[TokenTree], outer_origin: Option<&str>) -> Result<()> {
        for path in tree.split(|token| is(token, ",")) {
            let first_segment = path.iter().find(|token| {
                matches!(token, TokenTree::Ident(word) if word != "crate" && word != "self")
            });
            let first_segment = first_segment.map(ToString::to_string);
            let origin = outer_origin.or(first_segment.as_deref());
            match (path.last(), origin) {
                (Some(TokenTree::Group(braces)), _) => {
                    let inner: Vec<_> = braces.stream().into_iter().collect();
                    self.read_root_use(&inner, origin)?;
                }
                (Some(TokenTree::Ident(name)), Some(origin)) => {
                    self.origins.insert(name.to_string(), origin.to_owned());
                }
                (Some(_), Some(origin)) => ensure!(
                    !self.used.contains_key(origin),
                    "a crate's root imports `{origin}::*`, which hides circles; name each item"
                ),
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads a path that starts with `crate` or `super`, and returns the tokens after that start.
    fn read_path<'a>(&mut self, tokens: &'a [TokenTree], scope: &Scope) -> Result<&'a [TokenTree]> {
        let mut depth = scope.modules.len();
        let mut rest = tokens;
        while let [word, colon, second_colon, after @ ..] = rest
            && (is(word, "crate") || is(word, "super"))
            && is(colon, ":")
            && is(second_colon, ":")
        {
            depth = if is(word, "crate") {
                0
            } else {
                depth.saturating_sub(1)
            };
            rest = after;
        }
        if rest.len() == tokens.len() {
            // The word stands alone, as in `pub(crate)`.
            return Ok(&tokens[1..]);
        }
        let (Some(module), Some(next)) = (scope.modules.first(), rest.first()) else {
            return Ok(rest);
        };
        if depth > 0 {
            // In `super::{super::a, b}`, the inner paths start from where the outer one has led.
            if let TokenTree::Group(braces) = next {
                let mut reached = scope.clone();
                reached.modules.truncate(depth);
                self.read_tokens(braces.stream(), &reached)?;
                return Ok(&rest[1..]);
            }
            return Ok(rest);
        }
        for name in first_segments(next) {
            ensure!(
                name != "*",
                "{} imports everything from its crate's root, which hides circles; name each item",
                scope.file.display()
            );
            let used = self.used.entry(module.clone()).or_default();
            used.entry(name).or_insert_with(|| scope.file.clone());
        }
        Ok(&rest[1..])
    }

    /// The other top-level modules that `module` imports, each with a line that shows where.
    fn edges(&self, module: &str) -> BTreeMap<&str, String> {
        let mut edges = BTreeMap::new();
        for (name, file) in &self.used[module] {
            let is_module = self.used.contains_key(name);
            let target = match self.origins.get(name) {
                Some(origin) if !is_module => origin,
                _ => name,
            };
            if target != module && self.used.contains_key(target) {
                let file = file.strip_prefix(crate::root()).unwrap_or(file).display();
                edges.insert(&**target, format!("\n    {file} uses crate::{name}"));
            }
        }
        edges
    }

    /// A description of the shortest circle through each module that is on one.
    fn circles(&self) -> Vec<String> {
        let mut circles = BTreeMap::new();
        for start in self.used.keys() {
            if let Some(route) = self.shortest_circle(start) {
                let mut members = route.modules.clone();
                members.sort_unstable();
                let names = route.modules.join(" -> ");
                let description = format!("import circle: {names} -> {start}{}", route.evidence);
                circles.entry(members).or_insert(description);
            }
        }
        circles.into_values().collect()
    }

    fn shortest_circle<'a>(&'a self, start: &'a str) -> Option<Route<'a>> {
        let mut seen = vec![start];
        let mut routes = VecDeque::from([Route {
            modules: vec![start],
            evidence: String::new(),
        }]);
        while let Some(route) = routes.pop_front() {
            for (target, evidence) in self.edges(route.modules.last()?) {
                let mut longer = route.clone();
                longer.evidence += &evidence;
                if target == start {
                    return Some(longer);
                }
                if !seen.contains(&target) {
                    seen.push(target);
                    longer.modules.push(target);
                    routes.push_back(longer);
                }
            }
        }
        None
    }
}

/// A chain of modules, each of which imports the next.
#[derive(Clone)]
struct Route<'a> {
    modules: Vec<&'a str>,
    evidence: String,
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn marks_a_test(attribute: TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    text == "test" || text == "cfg(test)"
}

/// The tokens after the item, field or statement that `tokens` starts with.
fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let ends_it = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => is(token, ";") || is(token, ","),
    };
    match tokens.iter().position(ends_it) {
        Some(end) => &tokens[end + 1..],
        None => &[],
    }
}

/// The first segment of each path in `a`, or in `{a::b, c}`.
fn first_segments(tree: &TokenTree) -> Vec<String> {
    let TokenTree::Group(braces) = tree else {
        return vec![tree.to_string()];
    };
    let inner: Vec<_> = braces.stream().into_iter().collect();
    let paths = inner.split(|token| is(token, ","));
    paths
        .filter_map(<[_]>::first)
        .flat_map(first_segments)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether there is a circle if module `a` uses `b::B`, and `b/inner.rs` holds this text.
    fn has_circle(inner: &str) -> Result<bool> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("b"))?;
        for (file, text) in [
            (
                "lib.rs",
                "mod a; mod b; mod c {} pub use {a::{A, Old as New}, c::C};",
            ),
            ("a.rs", "use crate::b::B;"),
            ("b/mod.rs", "mod inner;"),
            ("b/inner.rs", inner),
        ] {
            fs::write(folder.path().join(file), text)?;
        }
        let imports = Imports::of_crate(&folder.path().join("lib.rs"))?;
        Ok(!imports.circles().is_empty())
    }

    #[test]
    fn a_circle_is_found_however_the_import_is_written() {
        for text in [
            "use crate::a::A;",
            "use crate::A;",
            "use crate::{C, New};",
            "use super::super::a;",
            "use super::{B, super::A};",
            "mod deeper { use super::super::super::A; }",
            "fn f() { println!(\"{}\", crate::A::NAME); }",
            "macro_rules! m { () => { $crate::a::f() } }",
            "#[cfg(test)] use std::fmt; use crate::A;",
        ] {
            assert!(has_circle(text).unwrap(), "{text}");
        }
        assert!(has_circle("use crate::*;").is_err());
    }

    #[test]
    fn tests_comments_and_imports_that_point_one_way_are_no_circle() {
        for text in [
            "use crate::C; use crate::b::B; pub(crate) struct A;",
            "use super::{a, A};",
            "/// See [`crate::A`].\nfn f() {}",
            "#[cfg(test)] mod tests { use crate::A; }",
            "#[test] fn f() { crate::a::f(); }",
        ] {
            assert!(!has_circle(text).unwrap(), "{text}");
        }
    }
}
