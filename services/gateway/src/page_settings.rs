//! Checks an operator's `page.json`, so that a mistake in it stops a server's start and not a show.

use std::collections::{BTreeMap, BTreeSet};

use hushnet_http::WebUrl;
use serde::{Deserialize, de::DeserializeOwned};

type Texts = BTreeMap<String, String>;

/// `web/page/viewer/options.js` describes the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    server: Option<String>,
    sign_in: Option<String>,
    join_link: Option<String>,
    language: Option<String>,
    texts: Texts,
    #[allow(dead_code, reason = "only its type is checked")]
    game_texts: Texts,
}

fn parse<T: DeserializeOwned>(name: &str, json: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(json).map_err(|_| format!("its {name} is not in UTF-8"))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| format!("its {name} is not valid: {cause}"))
}

/// The names in braces in a text.
fn placeholders(text: &str) -> BTreeSet<&str> {
    text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)).collect()
}

/// `stock` is `texts.json`, which has every text that can be replaced.
pub(crate) fn validate(settings: &[u8], stock: &[u8]) -> Result<(), String> {
    let (settings, stock): (Settings, Texts) =
        (parse("page.json", settings)?, parse("texts.json", stock)?);
    let invalid = |cause: String| Err(format!("its page.json is not valid: {cause}"));
    if settings.join_link.as_ref().is_some_and(|link| link.contains("ticket=")) {
        return invalid("joinLink has a ticket, which the QR code would show to all".to_owned());
    }
    let links = [
        ("server", settings.server),
        ("signIn", settings.sign_in),
        ("joinLink", settings.join_link),
    ];
    for (key, link) in links {
        if let Some(Err(cause)) = link.map(|link| link.parse::<WebUrl>()) {
            return invalid(format!("{key}: {cause}"));
        }
    }
    let is_tag = |tag: &str| {
        let is_subtag =
            |it: &str| (2..=8).contains(&it.len()) && it.bytes().all(|c| c.is_ascii_alphanumeric());
        tag.split('-').all(is_subtag) && tag.split('-').next().is_some_and(|first| first.len() <= 3)
    };
    if let Some(language) = settings.language.filter(|tag| !is_tag(tag)) {
        return invalid(format!("the language {language:?} is not a tag like de or pt-BR"));
    }
    for (key, text) in &settings.texts {
        let Some(original) = stock.get(key) else {
            return invalid(format!("there is no text {key:?}: viewer/texts.json lists them"));
        };
        let names = placeholders(original);
        let rest =
            names.iter().fold(text.clone(), |it, name| it.replace(&format!("{{{name}}}"), ""));
        let fault = match placeholders(&rest).first().filter(|name| !name.is_empty()) {
            Some(unknown) => format!("has no {{{unknown}}}"),
            None if rest.contains(['{', '}']) => "has a stray brace".to_owned(),
            None if text.trim().is_empty() => "is empty".to_owned(),
            None => continue,
        };
        return invalid(format!("the text {key} {fault}: it replaces {original:?}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_is_named() {
        let check = |json: &str| validate(json.as_bytes(), br#"{"audience": "{count} watching"}"#);
        assert_eq!(
            check("\u{feff}{\"language\": \"pt-BR\", \"texts\": {\"audience\": \"{count}\"}}\r\n"),
            Ok(())
        );
        let mistakes = [
            (r#"{"signin": ""}"#, "unknown field `signin`"),
            (r#"{"signIn": "javascript:x"}"#, "neither http"),
            (r#"{"language": "pt_BR"}"#, "not a tag"),
            (r#"{"language": "German"}"#, "not a tag"),
            (r#"{"texts": {"watching": ""}}"#, "no text \"watching\""),
            (r#"{"texts": {"audience": "{n}"}}"#, "has no {n}"),
            (r#"{"texts": {"audience": "{{count}}"}}"#, "stray brace"),
            (r#"{"texts": {"audience": "{count da"}}"#, "stray brace"),
            (r#"{"texts": {"audience": " "}}"#, "is empty"),
            (r#"{"joinLink": "https://example.org/#ticket=a"}"#, "has a ticket"),
            (r#"{"texts": {},}"#, "trailing comma at line 1"),
        ];
        for (json, cause) in mistakes {
            assert!(check(json).unwrap_err().contains(cause), "{:?}", check(json));
        }
    }
}
