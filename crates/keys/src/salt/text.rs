//! The stored form of a plan. Every release reads every earlier version.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::{Draft, SaltError, SaltPlan};

const TITLE: &str = "kurier-salt-plan";
/// The first word of the last line. The number of salted forms follows it.
const END: &str = "end";
const VERSION: &str = "1";
/// The bytes that are percent-encoded. `+` is among them so that a URL decoder can read a field.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%').add(b'+');
const EMPTY: &str = "\"\"";

/// A title line, and then a line for each hot key: the key and its suffixes, percent-encoded; and
/// a last line, without which a plan that was cut short would pass for a smaller one.
impl fmt::Display for SaltPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{TITLE} {VERSION}")?;
        for entry in &self.0.entries {
            if entry.key.is_empty() {
                f.write_str(EMPTY)?;
            } else {
                percent_encode(&entry.key, ESCAPED).fmt(f)?;
            }
            for form in &entry.forms {
                write!(f, " {}", percent_encode(&form[entry.key.len()..], ESCAPED))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "{END} {}", self.form_count())
    }
}

impl SaltPlan {
    fn form_count(&self) -> usize {
        self.0.entries.iter().map(|entry| entry.forms.len()).sum()
    }
}

impl FromStr for SaltPlan {
    type Err = SaltError;

    fn from_str(text: &str) -> Result<Self, SaltError> {
        // The CR of a CRLF is white space, like any other at a line's end.
        let line_end = if text.contains('\n') { '\n' } else { '\r' };
        let mut lines = (1..)
            .zip(text.trim_start_matches('\u{feff}').split(line_end))
            .filter(|(_, line)| !line.trim_ascii().is_empty());
        check_title(lines.next().map_or("", |(_, line)| line))?;
        let mut entries: Vec<_> = lines.collect();
        let last_line = entries.pop().map_or("", |(_, line)| line);

        let mut draft = Draft::default();
        for (number, line) in entries {
            add_entry(&mut draft, line)
                .map_err(|why| SaltError(format!("line {number} of the plan: {why}")))?;
        }
        let plan = draft.finish();
        check_end(last_line, plan.form_count())?;
        Ok(plan)
    }
}

fn check_title(line: &str) -> Result<(), SaltError> {
    let line = line.to_ascii_lowercase();
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    match words[..] {
        [TITLE, VERSION] => Ok(()),
        [TITLE, version] if version.parse::<u32>().is_ok() => Err(SaltError(format!(
            "the plan has version {version}; read it with a newer kurier"
        ))),
        _ => Err(SaltError(format!(
            "a plan's first line is `{TITLE} {VERSION}`"
        ))),
    }
}

/// Adds a hot key and its suffixes, from a line that is not blank.
fn add_entry(draft: &mut Draft, line: &str) -> Result<(), SaltError> {
    let fields = line
        .split_ascii_whitespace()
        .map(decode)
        .collect::<Result<Vec<_>, _>>()?;
    draft.add(&fields[0], &fields[1..])
}

fn check_end(line: &str, form_count: usize) -> Result<(), SaltError> {
    let count = form_count.to_string();
    if line
        .to_ascii_lowercase()
        .split_ascii_whitespace()
        .eq([END, &count])
    {
        return Ok(());
    }
    Err(SaltError(format!(
        "the plan's last line is not `{END} {count}`, so it was cut short or altered; it takes no comments"
    )))
}

fn decode(field: &str) -> Result<Vec<u8>, SaltError> {
    match field {
        EMPTY => Ok(Vec::new()),
        // Taken as part of the key, quotes would leave the real one unsalted without a word.
        _ if field.contains('"') => Err(SaltError(
            "a field takes no quotes; write a space as %20, a quote as %22".into(),
        )),
        _ => Ok(percent_decode_str(field).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key_hash::KeyHash;

    #[test]
    fn version_1_is_written_and_read_for_good() {
        let stored =
            "kurier-salt-plan 1\ncust-big #0 #1 #2\n\"\" -a\na%20b%25%0A%C3%A9%FF %00\nend 5\n";
        let plan = (SaltPlan::builder()
            .hot_key("cust-big", 3)
            .hot_key_with_suffixes("", ["-a"]))
        .hot_key_with_suffixes(b"a b%\n\xC3\xA9\xFF", [[0]]);
        let plan = plan.build().unwrap();
        assert_eq!(
            (plan.to_string().as_str(), stored.parse()),
            (stored, Ok(plan))
        );
    }

    #[test]
    fn chosen_suffixes_never_change() {
        let plan = SaltPlan::builder().hot_key("cust-big", 8);
        let plan = plan
            .distinct_partitions(KeyHash::Murmur2, 12)
            .build()
            .unwrap();
        assert_eq!(
            plan.to_string(),
            "kurier-salt-plan 1\ncust-big #0 #1 #2 #4 #5 #7 #8 #14\nend 8\n"
        );
    }

    #[test]
    fn a_plan_is_read_as_people_save_it_or_refused_by_line() {
        let clean: SaltPlan = "kurier-salt-plan 1\nZo%C3%AB #0 #1\nend 2".parse().unwrap();
        assert_eq!(
            "\u{feff}\r\nKurier-Salt-Plan\t1\r\n\r\n Zoë\t#0  #1 \r\nEnd 2\r\n".parse(),
            Ok(clean.clone())
        );
        assert_eq!("kurier-salt-plan 1\rZoë #0 #1\rend 2\r".parse(), Ok(clean));
        let refusal = |text: &str| text.parse::<SaltPlan>().unwrap_err().to_string();
        assert!(refusal("").contains("first line"));
        assert!(refusal("kurier-salt-plan 2\n").contains("newer kurier"));
        assert!(refusal("kurier-salt-plan 1\n\na,#0,#1\nend 2").starts_with("line 3"));
        assert!(refusal("kurier-salt-plan 1\n\"a b\" #0\nend 1").contains("%20"));
        let whole = SaltPlan::builder()
            .hot_key("a", 11)
            .hot_key("end", 1)
            .build()
            .unwrap()
            .to_string();
        for len in 0..whole.len() - 1 {
            refusal(&whole[..len]);
        }
        assert!(refusal(&whole.replace("a #0", "# hot customers\na #0")).contains("no comments"));
    }
}
