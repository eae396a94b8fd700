# Prometheus alert rules for Ringmill. They expect one job for each cluster, named ringmill or
# ringmill-something, that scrapes every node.
groups:
  - name: ringmill
    rules:
      - alert: RingmillNodeDown
        expr: up{job=~"ringmill.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Read its log. A failed write or sync ends the process, and the last line says which.
      - alert: RingmillNodeNotReady
        expr: ringmill_ready == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs, but serves no clients."
          description: Its /readyz says what it is waiting for.
      - alert: RingmillNoActiveController
        expr: sum by (job) (ringmill_controller_active) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has no active controller."
          description: No leader can be replaced until a majority of the voters reach each other.
      - alert: RingmillOfflinePartitions
        expr: max by (job) (ringmill_offline_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader."
          description: "`ringmill topic describe --unavailable-partitions` shows their replicas, and the controller's log the cause. Bring one back."
      - alert: RingmillRecordsSetAside
        expr: increase(ringmill_set_aside_bytes_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has dropped records that may have been acknowledged."
          description: "Its log names the directory that keeps them, which `ringmill log dump` reads."
      - alert: RingmillUnderMinIsr
        expr: sum by (job) (ringmill_under_min_isr_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse writes with acks=all."
          description: "`ringmill cluster health` names them. Restart no further broker."
      - alert: RingmillUnderReplicated
        expr: sum by (job) (ringmill_under_replicated_partitions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} lack a replica."
          description: A broker is down, full, or too slow to follow.
      - alert: RingmillOfflineReplicas
        expr: ringmill_offline_replicas > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $value }} of its replicas."
          description: Its log names the files, and what is wrong with them.
      - alert: RingmillDamagedReplicas
        expr: ringmill_damaged_replicas > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot repair {{ $value }} damaged replicas."
          description: Its log names the files. Start the replicas that are down, or restore a segment.
      - alert: RingmillDiskCorruptsData
        expr: increase(ringmill_repairs_total[1d]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has repaired damaged data."
          description: Its log names the files. Check their disk, and replace it if this recurs.
      - alert: RingmillScrubOverdue
        expr: ringmill_scrub_age_seconds > 30 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has data that was last checked {{ $value | humanizeDuration }} ago."
          description: Raise ringmill.scrub.bytes.per.second.
      - alert: RingmillIsrFlapping
        expr: changes(ringmill_isr_shrinks_total[30m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Followers keep leaving the ISRs that {{ $labels.instance }} leads."
          description: Look at their commit times, their stalls and the network.
      - alert: RingmillDiskOffline
        expr: ringmill_disk_offline == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has failed."
          description: Its replicas are offline. Repair or replace the disk, and restart the broker.
      - alert: RingmillDiskStalled
        expr: max_over_time(ringmill_disk_stalled[5m]) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has stopped taking writes."
          description: The file system is frozen, or the disk hangs. The node returns by itself once it answers.
      - alert: RingmillDiskFull
        expr: ringmill_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of space."
          description: Shorten retention, delete records or grow the disk. Writes resume by themselves.
      - alert: RingmillDiskFilling
        expr: ringmill_disk_free_bytes / ringmill_disk_size_bytes < 0.15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free."
          description: The dashboard shows which topics are the largest.
      - alert: RingmillSlowCommits
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(ringmill_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} takes {{ $value | humanizeDuration }} for some commits."
          description: Every acknowledgement waits for one. The disk is saturated, or failing.
      - alert: RingmillClockSuspect
        expr: ringmill_clock_suspect == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} doubts its clock, and holds deletion by time."
          description: Its log says how far off the clock is. Correct it before the disks fill.
      - alert: RingmillShardStalls
        expr: histogram_quantile(0.99, rate(ringmill_shard_stall_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} keeps work waiting."
          description: It is overloaded, throttled by a CPU quota, or shares its core.
      - alert: RingmillConnectionsRunningOut
        expr: ringmill_connections / ringmill_connections_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections."
          description: Find the client that leaks them, or raise the limit.
      - alert: RingmillConsumerLag
        expr: max by (job, consumergroup) (ringmill_consumergroup_lag_seconds) > 600 and on (job, consumergroup) kafka_consumergroup_members > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind."
          description: "`ringmill group describe` shows on which partitions."
