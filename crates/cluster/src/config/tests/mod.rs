mod catalog;
mod node;
mod properties;
mod secrets;
mod tiering;
mod topic;

fn pairs<T: FromIterator<(String, String)>>(pairs: &[(&str, &str)]) -> T {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}
