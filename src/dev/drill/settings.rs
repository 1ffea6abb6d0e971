//! A drill's `--config`, sorted into what is for its writer and what is for its nodes.

use cluster::config;

use super::scenario::Scenario;
use crate::cli::{Failure, Outcome};

pub struct Settings {
    pub acks_all: bool,
    pub is_idempotent: bool,
    pub brokers: u16,
    /// Topic settings are here too, as broker defaults, so that they apply to the topics of a user's command.
    pub of_nodes: Vec<(String, String)>,
}

impl Settings {
    pub fn read(scenario: Scenario, given: &[(String, String)], has_command: bool) -> Outcome<Self> {
        let (mut acks_all, mut is_idempotent, mut copies) = (true, None, 3);
        let own = scenario.node_settings().iter();
        let mut of_nodes = Vec::from_iter(own.map(|&(name, value)| (name.into(), value.into())));
        for (name, value) in given {
            let wrong = |allowed: &str| {
                Failure::usage(format!("{name} cannot be '{value}' in a drill; use {allowed}"))
            };
            match &**name {
                "acks" | "enable.idempotence" if has_command => {
                    return Err(Failure::usage(format!(
                        "{name} belongs to the producer; set it in your own program"
                    )));
                }
                "acks" if ["all", "-1", "1"].contains(&&**value) => acks_all = value != "1",
                "acks" => return Err(wrong("all or 1, since a drill counts what was acknowledged")),
                "enable.idempotence" => {
                    is_idempotent = Some(value.parse().map_err(|_| wrong("true or false"))?)
                }
                "replication.factor" | "default.replication.factor" => {
                    copies = value
                        .parse()
                        .ok()
                        .filter(|it| (1..=9).contains(it))
                        .ok_or_else(|| wrong("1 to 9"))?;
                }
                _ => of_nodes.push((config::name_on_node(name).unwrap_or(name).into(), value.clone())),
            }
        }
        if is_idempotent == Some(true) && !acks_all {
            return Err(Failure::usage("enable.idempotence=true needs acks=all; drop one of them"));
        }
        of_nodes.push(("default.replication.factor".into(), copies.to_string()));
        let brokers = if scenario == Scenario::RackOutage { 6 } else { 3 }.max(copies);
        Ok(Self { acks_all, is_idempotent: is_idempotent.unwrap_or(acks_all), brokers, of_nodes })
    }
}
