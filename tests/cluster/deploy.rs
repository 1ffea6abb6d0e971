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
    let link = format!("ln -s /var/lib/highwater \"$root/{}\"", default.strip_prefix(".").unwrap().display());
    assert!(has_line(include_str!("../../deploy/packaging/image-root"), &link));
}

#[test]
fn compose_and_kubernetes_run_the_image_of_this_version() {
    let image = concat!("image: highwater:", env!("CARGO_PKG_VERSION"));
    assert!(has_line(include_str!("../../deploy/compose.yaml"), image));
    assert!(has_line(include_str!("../../deploy/kubernetes.yaml"), image));
}

#[test]
fn kubernetes_replaces_no_pod_unless_the_disruption_budget_allows_it() {
    let manifest = include_str!("../../deploy/kubernetes.yaml");
    assert!(
        manifest.contains("updateStrategy:\n    type: OnDelete") && has_line(manifest, "maxUnavailable: 1")
    );
}
