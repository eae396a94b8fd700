# Run with `promtool test rules alerts-test.yml`. Each case has a series that fires and one that must not.
rule_files: [alerts.yml]
tests:
  - name: a group whose members have all died
    interval: 1m
    input_series:
      - { series: 'kafka_consumergroup_members{job="ringmill", consumergroup="dead"}', values: 2x4 0x40 }
      - { series: 'ringmill_consumergroup_lag_seconds{job="ringmill", consumergroup="dead"}', values: 0x4 60+60x40 }
      - { series: 'ringmill_consumergroup_lag_seconds{job="ringmill", consumergroup="current"}', values: 3x45 }
      - { series: 'ringmill_consumergroup_lag_seconds{job="ringmill", consumergroup="console-consumer-1"}', values: 9000x45 }
    promql_expr_test:
      - expr: count by (alertname, consumergroup) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="RingmillConsumerLag", consumergroup="dead"}', value: 1 }
  - name: a flapping group, and one that is deployed once
    interval: 1m
    input_series:
      - { series: 'ringmill_consumergroup_generation{consumergroup="flapping"}', values: 1+1x40 }
      - { series: 'ringmill_consumergroup_generation{consumergroup="deployed"}', values: 1x20 50 90x20 }
    promql_expr_test:
      - expr: count by (alertname, consumergroup) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="RingmillGroupKeepsRebalancing", consumergroup="flapping"}', value: 1 }
  - name: a slow follower
    interval: 1m
    input_series:
      - { series: 'ringmill_follower_lag_seconds{follower="2"}', values: 0.1x20 }
      - { series: 'ringmill_follower_lag_seconds{follower="3"}', values: 20x20 }
    promql_expr_test:
      - expr: count by (alertname, follower) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RingmillFollowerLag", follower="3"}', value: 1 }
  - name: failed logins
    interval: 1m
    input_series:
      - { series: 'ringmill_failed_authentications_total{listener="A"}', values: 0+60x30 }
      - { series: 'ringmill_failed_authentications_total{listener="B"}', values: 0x10 3x20 }
    promql_expr_test:
      - expr: count by (alertname, listener) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="RingmillFailedLogins", listener="A"}', value: 1 }
  - name: certificates with a day, a week and a year left
    interval: 1m
    input_series:
      - { series: 'ringmill_certificate_expiry_timestamp_seconds{keystore="A"}', values: 86400x30 }
      - { series: 'ringmill_certificate_expiry_timestamp_seconds{keystore="B"}', values: 604800x30 }
      - { series: 'ringmill_certificate_expiry_timestamp_seconds{keystore="C"}', values: 31536000x30 }
    promql_expr_test:
      - expr: count by (alertname, keystore) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="RingmillCertificateExpiring", keystore="A"}', value: 1 }
          - { labels: '{alertname="RingmillCertificateAboutToExpire", keystore="A"}', value: 1 }
          - { labels: '{alertname="RingmillCertificateExpiring", keystore="B"}', value: 1 }
  - name: throttling
    interval: 1m
    input_series:
      - { series: 'ringmill_throttle_seconds_total{quota="producer_byte_rate"}', values: 0+50x50 }
      - { series: 'ringmill_throttle_seconds_total{quota="consumer_byte_rate"}', values: 0+1x50 }
    promql_expr_test:
      - expr: count by (alertname, quota) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="RingmillClientsThrottled", quota="producer_byte_rate"}', value: 1 }
  - name: compaction
    interval: 1m
    input_series:
      - { series: 'ringmill_uncleanable_partitions{instance="a"}', values: 1x400 }
      - { series: 'ringmill_compaction_backlog_partitions{instance="b"}', values: 4x400 }
      - { series: 'ringmill_compaction_backlog_partitions{instance="c"}', values: 4x200 0 4x200 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 390m
        exp_samples:
          - { labels: '{alertname="RingmillUncleanablePartitions", instance="a"}', value: 1 }
          - { labels: '{alertname="RingmillCompactionBehind", instance="b"}', value: 1 }
  - name: a long transaction
    interval: 1m
    input_series:
      - { series: 'ringmill_oldest_open_transaction_seconds{instance="a"}', values: 0+60x40 }
      - { series: 'ringmill_oldest_open_transaction_seconds{instance="b"}', values: 50x40 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="RingmillLongTransaction", instance="a"}', value: 1 }
  - name: a hanging transaction, and a series of short ones
    interval: 1m
    input_series:
      - { series: 'ringmill_partition_last_stable_offset{topic="hanging", partition="0"}', values: 7x40 }
      - { series: 'ringmill_partition_last_stable_offset{topic="busy", partition="0"}', values: 7+9x40 }
    promql_expr_test:
      - expr: count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="RingmillHangingTransaction", topic="hanging"}', value: 1 }
  - name: a busy shard
    interval: 1m
    input_series:
      - { series: 'ringmill_shard_cpu_seconds_total{shard="0"}', values: 0+58x30 }
      - { series: 'ringmill_shard_cpu_seconds_total{shard="1"}', values: 0+20x30 }
    promql_expr_test:
      - expr: count by (alertname, shard) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="RingmillShardBusy", shard="0"}', value: 1 }
  - name: links
    interval: 1m
    input_series:
      - { series: 'ringmill_mirror_lag_seconds{link="slow", topic="a"}', values: 0+60x30 }
      - { series: 'ringmill_mirror_stopped{link="slow", topic="a"}', values: 0x30 }
      - { series: 'ringmill_mirror_may_lack_tombstones{link="slow", topic="a"}', values: 1x30 }
      - { series: 'ringmill_link_skipped_offsets_total{link="slow"}', values: 0x10 9x20 }
      - { series: 'ringmill_link_sync_age_seconds{link="slow"}', values: 0+60x30 }
      - { series: 'ringmill_mirror_lag_seconds{link="stopped", topic="b"}', values: 0+60x30 }
      - { series: 'ringmill_mirror_stopped{link="stopped", topic="b"}', values: 1x30 }
      - { series: 'ringmill_link_left_out_topics{link="stopped"}', values: 2x30 }
      - { series: 'ringmill_mirror_lag_seconds{link="well", topic="c"}', values: 1x30 }
      - { series: 'ringmill_mirror_stopped{link="well", topic="c"}', values: 0x30 }
      - { series: 'ringmill_mirror_may_lack_tombstones{link="well", topic="c"}', values: 0x30 }
      - { series: 'ringmill_link_skipped_offsets_total{link="well"}', values: 0x30 }
      - { series: 'ringmill_link_sync_age_seconds{link="well"}', values: 4x30 }
      - { series: 'ringmill_link_left_out_topics{link="well"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, link) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="RingmillMirrorLag", link="slow"}', value: 1 }
          - { labels: '{alertname="RingmillMirrorMayLackTombstones", link="slow"}', value: 1 }
          - { labels: '{alertname="RingmillMirrorSkippedRecords", link="slow"}', value: 1 }
          - { labels: '{alertname="RingmillLinkNotSyncing", link="slow"}', value: 1 }
          - { labels: '{alertname="RingmillMirrorStopped", link="stopped"}', value: 1 }
          - { labels: '{alertname="RingmillLinkLeavesTopicsOut", link="stopped"}', value: 1 }
  - name: tiered storage
    interval: 1m
    input_series:
      - { series: 'ringmill_remote_usable{instance="down"}', values: 0x30 }
      - { series: 'ringmill_remote_lag_seconds{instance="down"}', values: 0+60x30 }
      - { series: 'ringmill_remote_upload_interval_seconds{instance="down"}', values: 300x30 }
      - { series: 'ringmill_remote_requests_total{instance="down", operation="put"}', values: 0+6x30 }
      - { series: 'ringmill_remote_errors_total{instance="down", operation="put"}', values: 0+6x30 }
      - { series: 'ringmill_remote_usable{instance="well"}', values: 1x30 }
      - { series: 'ringmill_remote_failing_partitions{instance="well"}', values: 0x30 }
      - { series: 'ringmill_remote_lag_seconds{instance="well"}', values: 225x30 }
      - { series: 'ringmill_remote_upload_interval_seconds{instance="well"}', values: 300x30 }
      - { series: 'ringmill_remote_requests_total{instance="well", operation="put"}', values: 0+600x30 }
      - { series: 'ringmill_remote_errors_total{instance="well", operation="put"}', values: 0+1x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="RingmillBucketFailing", instance="down"}', value: 1 }
          - { labels: '{alertname="RingmillBucketBehind", instance="down"}', value: 1 }
          - { labels: '{alertname="RingmillBucketErrors", instance="down"}', value: 1 }
