//! Rustdoc's JSON for the whole workspace, and the path by which users reach each item.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

pub(super) struct Docs {
    /// Each crate's JSON, by the crate's name.
    crates: BTreeMap<String, Value>,
    /// Every public path, shortest first.
    pub(super) exports: Vec<Export>,
    /// For each path at which an item is defined, the first public path that leads to it.
    public_paths: BTreeMap<String, String>,
}

/// One path that users can write.
pub(super) struct Export {
    pub(super) path: String,
    /// It is `None` for an item from outside the workspace, or one that an earlier path leads to.
    pub(super) definition: Option<ItemId>,
}

/// An item, in the JSON of the crate that defines it.
#[derive(Clone)]
pub(super) struct ItemId {
    pub(super) crate_name: String,
    pub(super) id: Value,
}

/// The elements of a JSON array. Anything else has none.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The name and the content of one of rustdoc's enums.
pub(super) fn variant(value: &Value) -> (&str, &Value) {
    match value.as_object().and_then(|object| object.iter().next()) {
        Some((name, content)) => (name, content),
        None => (text(value), &Value::Null),
    }
}

impl Docs {
    pub(super) fn load(folder: &Path, public_crates: &[&str]) -> Result<Self> {
        let mut docs = Self {
            crates: BTreeMap::new(),
            exports: Vec::new(),
            public_paths: BTreeMap::new(),
        };
        for entry in fs::read_dir(folder)? {
            let file = entry?.path();
            let file_name = file.file_name().unwrap_or_default().to_string_lossy();
            if let Some(name) = file_name.strip_suffix(".json") {
                let json = serde_json::from_slice(&fs::read(&file)?)?;
                docs.crates.insert(name.to_owned(), json);
            }
        }
        for name in public_crates {
            docs.add_exports_of(name)?;
        }
        Ok(docs)
    }

    pub(super) fn item(&self, crate_name: &str, id: &Value) -> &Value {
        &self.crates[crate_name]["index"][id.to_string()]
    }

    /// The segments of the path at which an item is defined, whichever crate that is in.
    pub(super) fn defining_path(&self, crate_name: &str, id: &Value) -> Vec<&str> {
        let summary = &self.crates[crate_name]["paths"][id.to_string()];
        list(&summary["path"]).iter().map(text).collect()
    }

    pub(super) fn public_path(&self, defining_path: &[&str]) -> Option<&String> {
        self.public_paths.get(&defining_path.join("::"))
    }

    fn add_exports_of(&mut self, crate_name: &str) -> Result<()> {
        let json = self.crates.get(crate_name);
        let root = ItemId {
            crate_name: crate_name.to_owned(),
            id: json.with_context(|| format!("no docs of {crate_name}"))?["root"].clone(),
        };
        let mut modules = VecDeque::from([(crate_name.to_owned(), root)]);
        while let Some((module_path, module)) = modules.pop_front() {
            for (name, definition) in self.members(&module) {
                let path = format!("{module_path}::{name}");
                let mut export = Export {
                    path: path.clone(),
                    definition: None,
                };
                if let Some(item) = definition {
                    let defined_at = self.defining_path(&item.crate_name, &item.id).join("::");
                    if self.item(&item.crate_name, &item.id)["inner"]["module"].is_object() {
                        modules.push_back((path, item));
                    } else if let Entry::Vacant(entry) = self.public_paths.entry(defined_at) {
                        entry.insert(path);
                        export.definition = Some(item);
                    }
                }
                self.exports.push(export);
            }
        }
        Ok(())
    }

    /// What a module defines or re-exports, by name.
    fn members(&self, module: &ItemId) -> BTreeMap<String, Option<ItemId>> {
        let crate_name = &module.crate_name;
        let mut members = BTreeMap::new();
        for id in list(&self.item(crate_name, &module.id)["inner"]["module"]["items"]) {
            let item = self.item(crate_name, id);
            let ("use", import) = variant(&item["inner"]) else {
                members.insert(
                    text(&item["name"]).to_owned(),
                    self.definition(crate_name, id),
                );
                continue;
            };
            let definition = self.definition(crate_name, &import["id"]);
            match definition {
                Some(source) if import["is_glob"] == true => members.extend(self.members(&source)),
                _ => {
                    members.insert(text(&import["name"]).to_owned(), definition);
                }
            }
        }
        members
    }

    /// Follows an id in one crate's JSON to the crate that defines the item.
    fn definition(&self, crate_name: &str, id: &Value) -> Option<ItemId> {
        if self.item(crate_name, id).is_object() {
            return Some(ItemId {
                crate_name: crate_name.to_owned(),
                id: id.clone(),
            });
        }
        let path = self.defining_path(crate_name, id);
        let home = *path.first()?;
        let items = self.crates.get(home)?["index"].as_object()?;
        let mut ids = items.values().map(|item| &item["id"]);
        let id = ids.find(|id| self.defining_path(home, id) == path)?;
        Some(ItemId {
            crate_name: home.to_owned(),
            id: id.clone(),
        })
    }
}
