//! A document as HTML that loads nothing and runs nothing.

use html_escape::encode_text;

use super::{Block, Document};

pub(super) fn render(document: &Document) -> String {
    let title = encode_text(&document.title);
    let style = include_str!("page.css");
    let body: String = document.blocks.iter().map(block).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<h1>{title}</h1>
{body}</html>
"#
    )
}

fn block(block: &Block) -> String {
    match block {
        Block::Heading(text) => format!("<h2>{}</h2>\n", encode_text(text)),
        Block::Text(text) => format!("<p>{}</p>\n", encode_text(text)),
        Block::Code(text) => format!("<pre>{}</pre>\n", encode_text(text)),
        Block::Table {
            headings,
            text_columns,
            rows,
        } => {
            let body: String = rows
                .iter()
                .map(|cells| row("td", cells, *text_columns))
                .collect();
            format!(
                "<figure><table>\n{}{body}</table></figure>\n",
                row("th", headings, *text_columns)
            )
        }
        Block::Bars(bars) => format!("<figure>{}</figure>\n", bars.svg()),
        Block::Figure { svg, .. } => format!("<figure>{svg}</figure>\n"),
    }
}

fn row(tag: &str, cells: &[impl AsRef<str>], text_columns: usize) -> String {
    let mut html = String::from("<tr>");
    for (column, text) in cells.iter().enumerate() {
        let class = if column < text_columns {
            "text"
        } else {
            "number"
        };
        html += &format!(r#"<{tag} class="{class}">{}</{tag}>"#, encode_text(text));
    }
    html + "</tr>\n"
}
