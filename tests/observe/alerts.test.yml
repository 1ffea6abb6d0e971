# For `promtool test rules`. Each test has a cluster in trouble and a healthy one, which must stay silent.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - name: the quorum is lost, with a controller left or with none
    interval: 1m
    input_series:
      - {series: 'kafka_controller_kafkacontroller_activecontrollercount{job="highwater-a"}', values: "1 0x5"}
      - {series: 'highwater_controller_reachable{job="highwater-b"}', values: "1 0x5"}
      - {series: 'kafka_controller_kafkacontroller_activecontrollercount{job="highwater", instance="1"}', values: "0x6"}
      - {series: 'kafka_controller_kafkacontroller_activecontrollercount{job="highwater", instance="2"}', values: "1x6"}
      - {series: 'highwater_controller_reachable{job="highwater"}', values: "1x6"}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="HighwaterQuorumLost", alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{job="highwater-a"}', value: 1}, {labels: '{job="highwater-b"}', value: 1}]

  - name: a disk is nearly full, or filling up
    interval: 1m
    input_series:
      - {series: 'highwater_disk_available_bytes{dir="full"}', values: "50x100"}
      - {series: 'highwater_disk_available_bytes{dir="filling"}', values: "400-2x100"}
      - {series: 'highwater_disk_available_bytes{dir="steady"}', values: "300x100"}
      - {series: 'highwater_disk_size_bytes{dir="full"}', values: "1000x100"}
      - {series: 'highwater_disk_size_bytes{dir="filling"}', values: "1000x100"}
      - {series: 'highwater_disk_size_bytes{dir="steady"}', values: "1000x100"}
    promql_expr_test:
      - expr: count by (alertname, dir) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="HighwaterDiskAlmostFull", dir="full"}', value: 1}
          - {labels: '{alertname="HighwaterDiskFillingUp", dir="filling"}', value: 1}

  - name: a certificate has ten days left, and another a hundred
    interval: 1m
    input_series:
      - {series: 'highwater_certificate_expiry_timestamp_seconds{listener="OLD"}', values: "864000x3"}
      - {series: 'highwater_certificate_expiry_timestamp_seconds{listener="NEW"}', values: "8640000x3"}
    promql_expr_test:
      - expr: count by (alertname, listener) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{alertname="HighwaterCertificateExpiring", listener="OLD"}', value: 1}]

  - name: an ISR keeps shrinking, and another shrinks for a rolling restart
    interval: 1m
    input_series:
      - {series: 'kafka_topic_partition_in_sync_replica{job="highwater-a"}', values: "3 2 3 2 3 2 3 2 3 2 3"}
      - {series: 'kafka_topic_partition_in_sync_replica{job="highwater"}', values: "3 2 3 2 3 2 3 3 3 3 3"}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="HighwaterIsrFlapping", job="highwater-a"}', value: 1}]

  - name: one survivor sees that writes have stopped, and a broker stays slow
    interval: 1m
    input_series:
      - {series: 'highwater_unwritable_partitions{job="highwater-a"}', values: "0 3x5"}
      - {series: 'highwater_impaired_brokers{job="highwater-b", kind="slow"}', values: "0 1x5"}
      - {series: 'highwater_unwritable_partitions{job="highwater"}', values: "0x6"}
      - {series: 'highwater_impaired_brokers{job="highwater", kind="slow"}', values: "0 0 0 0 1 0 0"}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="HighwaterUnwritablePartitions", job="highwater-a"}', value: 1}
          - {labels: '{alertname="HighwaterBrokerImpaired", job="highwater-b"}', value: 1}

  - name: one mirror is stuck, one trails, and one keeps up
    interval: 1m
    input_series:
      - {series: 'highwater_mirror_stuck{mirror="stuck"}', values: "0 2x20"}
      - {series: 'highwater_mirror_stuck{mirror="well"}', values: "0x21"}
      - {series: 'highwater_mirror_lag_seconds{mirror="slow"}', values: "400x21"}
      - {series: 'highwater_mirror_lag_seconds{mirror="well"}', values: "400x10 0x10"}
    promql_expr_test:
      - expr: count by (alertname, mirror) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HighwaterMirrorStuck", mirror="stuck"}', value: 1}
          - {labels: '{alertname="HighwaterMirrorFallingBehind", mirror="slow"}', value: 1}

  - name: dead letters stay stuck while their coordinator moves, and another cluster's get through
    interval: 1m
    input_series:
      - {series: 'highwater_dead_letters_stuck{job="highwater-a", instance="1"}', values: "0 3x3 0x5"}
      - {series: 'highwater_dead_letters_stuck{job="highwater-a", instance="2"}', values: "0x4 3x5"}
      - {series: 'highwater_dead_letters_stuck{job="highwater", instance="1"}', values: "0x4 1 1 0x3"}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{alertname="HighwaterDeadLettersStuck", job="highwater-a"}', value: 1}]

  - name: one broker's tiering stays stuck, and another cluster's recovers at once
    interval: 1m
    input_series:
      - {series: 'highwater_tiering_stuck{job="highwater-a", instance="1"}', values: "0 2x5"}
      - {series: 'highwater_tiering_stuck{job="highwater-a", instance="2"}', values: "0x6"}
      - {series: 'highwater_tiering_stuck{job="highwater", instance="1"}', values: "0 0 0 0 1 0 0"}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="HighwaterTieringStuck", job="highwater-a"}', value: 1}]

  - name: the newest restore point grows old, while another broker takes over the metric
    interval: 1m
    input_series:
      - {series: 'highwater_restore_point_age_seconds{job="highwater-a", instance="1"}', values: "0+60x11 stale"}
      - {series: 'highwater_restore_point_age_seconds{job="highwater-a", instance="2"}', values: "_x12 720+60x3"}
      - {series: 'highwater_restore_point_age_seconds{job="highwater", instance="1"}', values: "0+60x10 30x4"}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{alertname="HighwaterRestorePointOld", job="highwater-a"}', value: 1}]
