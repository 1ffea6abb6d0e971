//! The lines of `deploy/` on which data depends. `tests/deploy/run` checks the rest.

fn has_line(file: &str, start: &str) -> bool {
    file.lines().any(|line| line.trim_start().starts_with(start))
}

#[test]
fn the_unit_offers_no_temporary_directory_for_logs_and_can_reload() {
    let unit = include_str!("../../deploy/highwater.service");
    assert!(has_line(unit, "ProtectSystem=strict") && has_line(unit, "ExecReload=/bin/kill -HUP"));
    assert!(!has_line(unit, "PrivateTmp") && !has_line(unit, "DynamicUser"));
}

#[test]
fn the_image_overrides_no_setting_and_leads_the_default_directory_to_its_volume() {
    let image = include_str!("../../deploy/Dockerfile");
    let default = cluster::config::NodeConfig::load(&Default::default()).unwrap().0.metadata_dir;
    assert!(!image.contains("KAFKA_") && has_line(image, "WORKDIR /"));
    assert!(
        image
            .contains(&format!("ln -s /var/lib/highwater /{}", default.strip_prefix(".").unwrap().display()))
    );
}

#[test]
fn kubernetes_replaces_no_pod_unless_the_disruption_budget_allows_it() {
    let manifest = include_str!("../../deploy/kubernetes.yaml");
    assert!(
        manifest.contains("updateStrategy:\n    type: OnDelete") && has_line(manifest, "maxUnavailable: 1")
    );
}
