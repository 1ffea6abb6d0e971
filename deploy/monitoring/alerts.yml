# Alert rules for Prometheus. Each cluster is one job, whose name begins with "highwater".
groups:
  - name: highwater
    rules:
      - alert: HighwaterQuorumLost
        # Brokers are asked too, because dead controllers report nothing.
        expr: >-
          sum by (job) (kafka_controller_kafkacontroller_activecontrollercount{job=~"highwater.*"}) == 0
          or max by (job) (highwater_controller_reachable) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No controller is active, so no leader can be replaced. Start the controllers that are down.

      - alert: HighwaterVoterMissing
        expr: max by (job) (highwater_quorum_voters - highwater_quorum_live_voters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Controllers that are down or behind: {{ $value }}. See `highwater quorum describe`."

      - alert: HighwaterOfflinePartitions
        expr: sum by (job) (kafka_controller_kafkacontroller_offlinepartitionscount{job=~"highwater.*"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Partitions with no leader: {{ $value }}. `highwater status` says whom they wait for."

      - alert: HighwaterUnderMinIsr
        expr: sum by (job) (kafka_server_replicamanager_underminisrpartitioncount{job=~"highwater.*"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Partitions that refuse acks=all writes: {{ $value }}. See `highwater status`."

      # Unlike the two above, this also sees dead leaders without a quorum, and full disks.
      - alert: HighwaterUnwritablePartitions
        expr: max by (job) (highwater_unwritable_partitions) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Partitions that take no writes: {{ $value }}. `highwater status` gives the cause and the remedy."

      - alert: HighwaterBrokerImpaired
        expr: sum by (job) (highwater_impaired_brokers) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Brokers that are slow or silent: {{ $value }}. `highwater check` gives the evidence."

      - alert: HighwaterUnderReplicatedPartitions
        expr: sum by (job) (kafka_server_replicamanager_underreplicatedpartitions{job=~"highwater.*"}) > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "Partitions with a replica out of sync: {{ $value }}. Restart no other broker."

      - alert: HighwaterRecordsLost
        expr: sum by (job) (highwater_loss_receipts) > 0
        labels: {severity: critical}
        annotations:
          summary: An election may have lost committed records. `highwater check` names them.

      - alert: HighwaterNodeDown
        expr: up{job=~"highwater.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: HighwaterNodeNotReady
        expr: highwater_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs, but is not ready. Its /readyz says why."

      # On a secured cluster, this needs http.metrics.detailed=true.
      - alert: HighwaterIsrFlapping
        expr: >-
          sum by (job) (resets(kafka_topic_partition_in_sync_replica{job=~"highwater.*"}[30m]) >= bool 5) > 0
        labels: {severity: warning}
        annotations:
          summary: "Partitions whose ISR keeps shrinking: {{ $value }}. `highwater events` says why."

      - alert: HighwaterDiskFailed
        expr: kafka_log_logmanager_offlinelogdirectorycount{job=~"highwater.*"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A log directory of {{ $labels.instance }} has failed. Mend it, and restart the broker."

      - alert: HighwaterDiskAlmostFull
        expr: highwater_disk_available_bytes / highwater_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} left."

      - alert: HighwaterDiskFillingUp
        expr: >-
          predict_linear(highwater_disk_available_bytes[1h], 6 * 3600) < 0
          and highwater_disk_available_bytes / highwater_disk_size_bytes < 0.4
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate, {{ $labels.dir }} on {{ $labels.instance }} is full within six hours."

      - alert: HighwaterCertificateExpiring
        expr: highwater_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.listener }} on {{ $labels.instance }} has under 14 days left."

      # On a secured cluster, this needs http.metrics.detailed=true.
      - alert: HighwaterGroupFallingBehind
        expr: max by (job, consumergroup) (highwater_consumergroup_lag_seconds) > 900
          and on (job, consumergroup) kafka_consumergroup_members > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind."

      - alert: HighwaterDeadLettersStuck
        expr: sum by (job) (highwater_dead_letters_stuck) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A share group cannot write its dead letters. `highwater check` gives the cause and the fix."

      - alert: HighwaterMirrorStuck
        expr: sum by (job, mirror) (highwater_mirror_stuck) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Mirror {{ $labels.mirror }} is stuck. `highwater check` gives the cause and the fix."

      - alert: HighwaterMirrorFallingBehind
        expr: max by (job, mirror) (highwater_mirror_lag_seconds) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The loss of mirror {{ $labels.mirror }}'s source would cost {{ $value | humanizeDuration }} of records."

      - alert: HighwaterTieringStuck
        expr: sum by (job) (highwater_tiering_stuck) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Uploads to the bucket, reads from it or restore points fail. `highwater check` gives the cause and the fix.

      # Only one broker exports the age, and a failover changes which. Raise the limit with
      # remote.storage.upload.interval.ms.
      - alert: HighwaterRestorePointOld
        expr: max by (job) (highwater_restore_point_age_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The loss of the whole cluster would cost {{ $value | humanizeDuration }} of records. See `highwater check`."
