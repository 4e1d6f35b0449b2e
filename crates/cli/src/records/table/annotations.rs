//! Recognising the rows of a spreadsheet that are not records: titles, units and totals.

use super::rows::{Row, bare};

/// What spreadsheets and people call a total, in lower case.
const TOTAL_WORDS: &[&str] = &[
    "total",
    "totals",
    "subtotal",
    "sub-total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "totaal",
    "totale",
    "totalt",
    "totaux",
    "suma",
    "итого",
    "всего",
    "合計",
    "総計",
    "合计",
    "总计",
    "합계",
];

/// A figure in any local spelling, with or without a sign, a currency symbol or a unit after it.
fn is_figure(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bare(cell));
    let first = text.chars().find(|c| c.is_alphanumeric() || *c == '=');
    first.is_some_and(|c| c.is_ascii_digit() || c == '=')
}

fn is_blank(cell: &[u8]) -> bool {
    bare(cell).is_empty()
}

/// Whether a later row looks more like the header than the first does: it fills more cells, and
/// has no figures although rows below it have.
pub fn starts_with_title(rows: &[Row]) -> bool {
    let filled = |row: &Row| row.cells().filter(|cell| !is_blank(cell)).count();
    let has_figure = |row: &Row| row.cells().any(is_figure);
    let most = rows.iter().map(filled).max().unwrap_or(0);
    match rows.iter().position(|row| filled(row) == most) {
        Some(0) | None => false,
        Some(fullest) => !has_figure(&rows[fullest]) && rows[fullest..].iter().any(has_figure),
    }
}

/// Whether the row is a label such as "Total" or "Grand total (EUR):", and otherwise only figures.
pub fn looks_like_totals(row: &Row) -> bool {
    let mut filled = row.cells().filter(|cell| !is_blank(cell));
    let Some(label) = filled.next() else {
        return false;
    };
    row.len() > 1 && is_total_label(label) && filled.all(is_figure)
}

fn is_total_label(cell: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bare(cell)) else {
        return false;
    };
    let label = text.split(['(', '[', ':']).next().unwrap_or_default();
    let last_word = label.split_whitespace().next_back().unwrap_or_default();
    // Most cells are told apart by their length, which saves making a lower-case copy.
    let is_word = |word: &&str| word.len() == last_word.len() && *word == last_word.to_lowercase();
    TOTAL_WORDS.iter().any(is_word)
}

/// Whether the first of the rows under the header holds units. Each of its cells is then blank, a
/// dash, in brackets, or text above a column of figures; and some cell is unlike those below it.
pub fn starts_with_units(rows: &[Row]) -> bool {
    let Some((first, below)) = rows.split_first() else {
        return false;
    };
    let is_marked = |cell: &[u8]| matches!(bare(cell), b"-" | [b'(', .., b')'] | [b'[', .., b']']);
    let mut stands_out = false;
    for (column, cell) in first.cells().enumerate() {
        if is_blank(cell) {
            continue;
        }
        let values: Vec<_> = below
            .iter()
            .map(|row| row.cell(column))
            .filter(|value| !is_blank(value))
            .collect();
        // Most is enough, because a column of figures may hold the odd "n/a".
        let figures = values.iter().filter(|value| is_figure(value)).count();
        let is_text_above_figures = !is_figure(cell) && figures * 2 > values.len();
        if !is_text_above_figures && !is_marked(cell) {
            return false;
        }
        let recurs = values.contains(&cell);
        let is_only_mark = !values.is_empty() && !values.iter().any(|value| is_marked(value));
        stands_out |= !recurs && (is_text_above_figures || is_only_mark);
    }
    first.len() > 1 && stands_out
}
