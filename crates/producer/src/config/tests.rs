use kurier_cluster::config::{Given, honoured_keys, is_known_key, set};
use kurier_cluster::{ClientConfig, Security};
use kurier_protocol::Compression;

use super::Config;

/// Every value in `config`, without the notes of which settings were given.
fn values(mut config: Config) -> String {
    config.client.given = Given::default();
    config.key_hash_is_set = false;
    config.delivery_timeout_is_set = false;
    config.gzip_level = config.gzip_level.or(Compression::Gzip.default_level());
    config.zstd_level = config.zstd_level.or(Compression::Zstd.default_level());
    // Setting `batch.size` moves this by design, even to the default size.
    config.sticky_window = 0;
    let Security { tls, sasl, .. } = &config.client.security;
    format!("{config:?} {tls:?} {:?} {:?}", sasl.token_method, sasl.oidc)
}

/// The values after this key is set, or `None` if the value is refused.
fn values_with(key: &str, value: &str) -> Option<String> {
    let mut config = Config::default();
    set(&mut config, key, value).ok()?;
    Some(values(config))
}

#[test]
fn each_documented_default_is_the_real_one() {
    let defaults = values(Config::default());
    let other_values = "7 0 1 none gzip crc32 round-robin hold read_uncommitted oidc \
                        urn:ietf:params:oauth:grant-type:jwt-bearer";
    for (key, default) in honoured_keys::<Config>() {
        if default.is_empty() {
            continue;
        }
        assert_eq!(values_with(key, default).as_ref(), Some(&defaults), "{key}");

        // That comparison proves nothing for a setting that `values` leaves out.
        let mut changed = other_values
            .split(' ')
            .filter_map(|value| values_with(key, value));
        let is_compared = changed.any(|values| values != defaults);
        let has_no_effect = key == "ssl.protocol";
        assert!(is_compared || has_no_effect, "{key} is not compared");
    }
}

#[test]
fn each_key_is_listed_once_and_is_known_to_the_other_clients() {
    let mut listed = std::collections::BTreeSet::new();
    for (key, _) in honoured_keys::<Config>() {
        assert!(listed.insert(key), "{key}");
        assert!(is_known_key::<ClientConfig>(key), "{key}");
    }
}

#[test]
fn a_mistyped_key_gets_a_suggestion_and_its_value_stays_out() {
    let refusal = |key| {
        set(&mut Config::default(), key, "hunter2")
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        refusal("lingr.ms"),
        r#"unknown setting "lingr.ms"; did you mean "linger.ms"?"#
    );
    assert!(refusal("BATCH_SIZE").ends_with(r#"did you mean "batch.size"?"#));
    assert!(!refusal("sasl.pasword").contains("hunter2"));
    assert!(!refusal("sasl.password=hunter2").contains("hunter2"));
}
