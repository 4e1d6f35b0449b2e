//! The tables of `docs/configuration.md`.

use std::collections::BTreeSet;

use super::setting::Configurable;
use super::table::{Action, Row, own_rows, rows};

/// A Markdown table for each section of this client's keys. The ignored and the refused keys come
/// last.
pub fn markdown<C: Configurable>() -> String {
    tables(rows::<C>())
}

/// [`markdown`], without the keys that every client shares.
pub fn own_markdown<C: Configurable>() -> String {
    tables(own_rows::<C>())
}

fn tables<C: Configurable>(mut rows: Vec<Row<C>>) -> String {
    rows.sort_by_key(|row| match row.action {
        Action::StoreOwn(_) | Action::StoreShared(_) => 0,
        Action::Ignore(_) => 1,
        Action::Refuse(_) => 2,
    });

    let mut text = String::new();
    let mut section = "";
    // A client's own key hides a shared key of the same name.
    let mut listed = BTreeSet::new();
    for row in rows {
        if row.section != section {
            section = row.section;
            text += &heading(&row);
        }
        let mut names = Vec::new();
        for entry in row.entries() {
            if listed.insert(entry.name) {
                names.push(entry.name);
            }
        }
        let middle = match row.action {
            Action::StoreOwn(_) | Action::StoreShared(_) => row.default.to_owned(),
            Action::Ignore(harmless) | Action::Refuse(harmless) => code_list(harmless),
        };
        if !names.is_empty() {
            text += &format!("| {} | {middle} | {} |\n", code_list(&names), row.help);
        }
    }
    text
}

fn heading<C>(first_row: &Row<C>) -> String {
    let columns = if first_row.action.is_honoured() {
        "Default | Meaning"
    } else {
        "Unless it is | Why"
    };
    format!(
        "\n## {}\n\n| Key | {columns} |\n|---|---|---|\n",
        first_row.section
    )
}

fn code_list(names: &[&str]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
    quoted.join(", ")
}
