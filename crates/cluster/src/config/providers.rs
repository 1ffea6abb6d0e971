//! Kafka's config providers (KIP-297), which fill in `${file:PATH:KEY}`, `${directory:PATH:FILE}` and
//! `${env:NAME}`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path};
use std::sync::LazyLock;

use super::kind::items;
use super::{Settings, properties};
use crate::regex::{self, Regex};

const LIST: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

/// The environment variables and files that settings can refer to.
#[derive(Clone, Default)]
pub struct Surroundings {
    pub environment: Vec<(String, String)>,
    /// If `None`, no file can be read.
    pub read_file: Option<ReadFile>,
}

type ReadFile = fn(&Path) -> io::Result<Vec<u8>>;

impl Surroundings {
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find(|(each, _)| each == name).map(|(_, value)| value.as_str())
    }

    fn bytes(&self, path: &Path) -> Result<Vec<u8>, String> {
        let read = self.read_file.map_or(Err(io::ErrorKind::Unsupported.into()), |read| read(path));
        read.map_err(|error| format!("{} cannot be read: {error}", path.display()))
    }

    /// Reads a text file, without the line break that editors and `echo` put at the end.
    pub(super) fn text(&self, path: &Path) -> Result<String, String> {
        let bytes = self.bytes(path)?;
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.trim_end_matches(['\r', '\n']).into()),
            _ => Err(format!("{} is not text; save it as UTF-8", path.display())),
        }
    }
}

enum Provider {
    File(AllowedPaths),
    Directory(AllowedPaths),
    Environment(Option<Regex>),
}

/// A provider's `allowed.paths`. An empty list allows every path.
struct AllowedPaths(String);

impl AllowedPaths {
    fn check(&self, path: &Path) -> Result<(), String> {
        let is_inside = items(&self.0).any(|it| path.starts_with(it))
            && path.components().all(|it| it != Component::ParentDir);
        let refusal = || format!("{} is outside the provider's allowed.paths", path.display());
        (self.0.is_empty() || is_inside).then_some(()).ok_or_else(refusal)
    }
}

pub(super) struct Providers<'a> {
    by_name: BTreeMap<String, Provider>,
    surroundings: &'a Surroundings,
    /// Each value that has been filled in, and its reference.
    filled: Vec<(String, String)>,
}

impl<'a> Providers<'a> {
    pub fn is_setting(name: &str) -> bool {
        name.strip_prefix(LIST).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub fn new(settings: &Settings, surroundings: &'a Surroundings) -> Result<Self, String> {
        let mut by_name = BTreeMap::new();
        let mut known = vec![LIST.to_owned()];
        for name in items(settings.get(LIST).map_or("", String::as_str)) {
            let mut get = |part: &str| {
                known.push(format!("{LIST}.{name}.{part}"));
                settings.get(known.last()?).map(|it| it.trim())
            };
            let class = get("class").map_or(name, |it| it.strip_prefix(PACKAGE).unwrap_or(it));
            let mut paths = || AllowedPaths(get("param.allowed.paths").unwrap_or_default().into());
            let provider = match class {
                "file" | "FileConfigProvider" => Provider::File(paths()),
                "directory" | "DirectoryConfigProvider" => Provider::Directory(paths()),
                "env" | "EnvVarConfigProvider" => Provider::Environment(
                    (get("param.allowlist.pattern").map(regex::compile).transpose()).map_err(|why| {
                        format!("the allowlist.pattern of the provider {name} is not valid: {why}")
                    })?,
                ),
                _ => {
                    return Err(format!(
                        "{LIST} names {name}, which is not a provider that Highwater has; set {LIST}.{name}.class \
                         to {PACKAGE}FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider"
                    ));
                }
            };
            by_name.insert(name.to_owned(), provider);
        }
        // Refuse unknown parameters, because a misspelt restriction would silently allow everything.
        let is_of_listed = |name: &str| by_name.keys().any(|it| name.starts_with(&format!("{LIST}.{it}.")));
        if let Some(odd) = settings.keys().find(|it| is_of_listed(it) && !known.contains(it)) {
            return Err(format!(
                "{} is not a setting of that provider; use class, param.allowed.paths or param.allowlist.pattern",
                odd.escape_debug()
            ));
        }
        Ok(Self { by_name, surroundings, filled: Vec::new() })
    }

    /// Replaces the references in a value. An unresolved reference is an error, because its literal text
    /// could otherwise become a password that anyone can guess.
    pub fn fill(&mut self, name: &str, value: &str, is_secret: bool) -> Result<String, String> {
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\{(?:([A-Z][A-Z0-9_]*)|([^}:]*):(?:([^}:]*):)?([^}]*))\}").expect("it is valid")
        });
        let (name, mut filled, mut end) = (name.escape_debug(), String::new(), 0);
        for parts in REFERENCE.captures_iter(value) {
            let (whole, part) =
                (parts.get(0).expect("it has matched"), |at| parts.get(at).map(|it| it.as_str()));
            let provider = match part(2).map(|it| self.by_name.get(it)) {
                None if !is_secret => continue,
                None => {
                    return Err(format!(
                        "{name} has a ${{NAME}} that nothing has filled in; write ${{env:NAME}}, and set {LIST}=env"
                    ));
                }
                Some(None) => {
                    return Err(format!(
                        "{name} has a ${{provider:...}} whose provider is not listed; add it to {LIST}"
                    ));
                }
                Some(Some(provider)) => provider,
            };
            let found = self.look_up(provider, part(3).unwrap_or_default(), part(4).unwrap_or_default());
            let found = found.map_err(|why| format!("{name} refers to {}, but {why}", whole.as_str()))?;
            filled = filled + &value[end..whole.start()] + &found;
            end = whole.end();
            self.filled.push((found, whole.as_str().into()));
        }
        Ok(filled + &value[end..])
    }

    fn look_up(&self, provider: &Provider, path: &str, key: &str) -> Result<String, String> {
        match provider {
            Provider::File(_) | Provider::Directory(_) if path.is_empty() => {
                Err("it names no path; write ${provider:PATH:KEY}".into())
            }
            Provider::File(allowed) => {
                allowed.check(Path::new(path))?;
                let entries = properties::parse(&self.surroundings.bytes(Path::new(path))?);
                let mut entries = Settings::from_iter(entries.map_err(|why| format!("in {path} {why}"))?);
                entries.remove(key).ok_or(format!("{path} has no {key}"))
            }
            Provider::Directory(_) if key.contains('/') => Err("its file's name has a slash".into()),
            Provider::Directory(allowed) => {
                let file = Path::new(path).join(key);
                allowed.check(&file).and_then(|()| self.surroundings.text(&file))
            }
            Provider::Environment(_) if !path.is_empty() => {
                Err("a variable has no path; write ${env:NAME}".into())
            }
            Provider::Environment(Some(allowed)) if !allowed.is_match(key) => {
                Err("the provider's allowlist.pattern does not match it".into())
            }
            Provider::Environment(_) => {
                self.surroundings.variable(key).map(String::from).ok_or("that variable is not set".into())
            }
        }
    }

    /// Puts the references back into a message that quotes a value.
    pub fn conceal(&self, message: &mut String) {
        // Skip very short values, such as a node id, which would also match the message's own words.
        for (value, reference) in self.filled.iter().filter(|(value, _)| value.trim().len() > 3) {
            for shown in [value.trim().to_owned(), value.trim().escape_debug().to_string()] {
                *message = message
                    .split(reference)
                    .map(|it| it.replace(&shown, reference))
                    .collect::<Vec<_>>()
                    .join(reference);
            }
        }
    }
}
