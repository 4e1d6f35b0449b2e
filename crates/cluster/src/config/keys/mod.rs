//! The keys that every client shares.

mod connection;
mod security;
mod tokens;
mod unhonoured;

use super::setting::{Role, Section};
use super::{ClientConfig, providers};

pub(super) const SECURITY: &str = "Security";
pub(super) const TOKENS: &str = "Tokens";
/// The title for a section of keys that get a warning.
pub const IGNORED: &str = "Ignored, with a warning";
/// The title for a section of keys that are errors.
pub const REFUSED: &str = "Refused";

pub(super) fn shared_sections(role: Role) -> Vec<Section<ClientConfig>> {
    let section = |title, settings| Section { title, settings };
    let mut sections = vec![
        section("Connections", connection::CONNECTIONS),
        section("Metadata", connection::METADATA),
        section("Reading", connection::READING),
        section(SECURITY, security::SECURITY),
        section(TOKENS, tokens::TOKENS),
        section("Config providers", providers::KEYS),
        section(IGNORED, unhonoured::IGNORED),
        section(REFUSED, unhonoured::REFUSED),
    ];
    if role != Role::Producer {
        sections.push(section(IGNORED, unhonoured::FOR_PRODUCERS));
    }
    if role != Role::Consumer {
        sections.push(section(IGNORED, unhonoured::FOR_CONSUMERS));
    }
    sections
}
