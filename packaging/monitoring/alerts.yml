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
      # Also without members: they may all have died, or assign their own partitions.
      - alert: RingmillConsumerLag
        expr: max by (job, consumergroup) (ringmill_consumergroup_lag_seconds{consumergroup!~"console-consumer-.*"}) > 600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.consumergroup }} is {{ $value | humanizeDuration }} behind."
          description: "`ringmill group describe` shows its members and partitions. Delete the group if it is abandoned."
      - alert: RingmillGroupKeepsRebalancing
        expr: max by (job, consumergroup) (changes(ringmill_consumergroup_generation[15m])) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.consumergroup }} keeps rebalancing."
          description: Its coordinator's log gives the reason for each rebalance, and names the member.
      - alert: RingmillFollowerLag
        expr: max by (job, follower) (ringmill_follower_lag_seconds) > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Broker {{ $labels.follower }} follows its leaders too slowly."
          description: While it is in an ISR, writes with acks=all wait for it. Look at its disk, its shards and the network.
      - alert: RingmillFailedLogins
        expr: rate(ringmill_failed_authentications_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Logins keep failing on listener {{ $labels.listener }} of {{ $labels.instance }}."
          description: Its log gives the address and the cause of each.
      - alert: RingmillCertificateExpiring
        expr: ringmill_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The certificate {{ $labels.keystore }} of {{ $labels.instance }} has under 14 days left."
          description: Replace the keystore. The node reads it again by itself.
      - alert: RingmillCertificateAboutToExpire
        expr: ringmill_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        labels: { severity: critical }
        annotations:
          summary: "The certificate {{ $labels.keystore }} of {{ $labels.instance }} has under two days left."
          description: Once it has expired, no new connection succeeds. Replace the keystore now.
      - alert: RingmillClientsThrottled
        expr: rate(ringmill_throttle_seconds_total[5m]) > 0.5
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "Clients of {{ $labels.instance }} keep waiting for their quota {{ $labels.quota }}."
          description: "Its log names one of them each minute, and `ringmill quota list` shows the limits."
      - alert: RingmillUncleanablePartitions
        expr: ringmill_uncleanable_partitions > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot compact {{ $value }} partitions."
          description: They grow until it can. Its log gives the cause.
      - alert: RingmillCompactionBehind
        expr: ringmill_compaction_backlog_partitions > 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "Compaction on {{ $labels.instance }} does not catch up."
          description: Raise log.cleaner.threads or log.cleaner.io.max.bytes.per.second.
      - alert: RingmillLongTransaction
        expr: ringmill_oldest_open_transaction_seconds > 20 * 60
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A transaction that {{ $labels.instance }} coordinates has been open for over 20 minutes."
          description: "Consumers with read_committed wait for it. `kafka-transactions.sh list --duration-filter 1200000` names it."
      - alert: RingmillHangingTransaction
        expr: max by (job, topic, partition) (ringmill_partition_last_stable_offset) == max by (job, topic, partition) (ringmill_partition_last_stable_offset offset 20m)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "One transaction has held up {{ $labels.topic }}-{{ $labels.partition }} for 20 minutes."
          description: "`kafka-transactions.sh find-hanging` says whether its coordinator has lost it."
      - alert: RingmillShardBusy
        expr: rate(ringmill_shard_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} uses all of its core."
          description: "`ringmill top` shows the busiest topics. Spread them over more partitions, or add cores."
      - alert: RingmillMirrorLag
        expr: max by (job, link) (ringmill_mirror_lag_seconds unless ringmill_mirror_stopped == 1) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Link {{ $labels.link }} is {{ $value | humanizeDuration }} behind its source."
          description: "That much would be lost with the source. `ringmill link describe` shows each topic, and why."
      - alert: RingmillMirrorStopped
        expr: count by (job, link) (max by (job, link, topic) (ringmill_mirror_stopped) == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} mirrors of link {{ $labels.link }} have stopped."
          description: "`ringmill link describe` gives the cause. Delete such a topic to have it copied anew, or promote it to keep it."
      - alert: RingmillLinkNotSyncing
        expr: max by (job, link) (ringmill_link_sync_age_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Link {{ $labels.link }} does not follow its source's topics and groups."
          description: "`ringmill link describe` gives the cause."
      - alert: RingmillLinkLeavesTopicsOut
        expr: max by (job, link) (ringmill_link_left_out_topics) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Link {{ $labels.link }} cannot mirror {{ $value }} topics that match."
          description: "`ringmill link describe` names them. Mend the cause, or narrow the link's --topics."
      - alert: RingmillMirrorSkippedRecords
        expr: sum by (job, link) (increase(ringmill_link_skipped_offsets_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The source of link {{ $labels.link }} has deleted records before they were copied."
          description: The link was slower than the source's retention. The broker's log names the partitions.
      - alert: RingmillMirrorMayLackTombstones
        expr: count by (job, link) (max by (job, link, topic) (ringmill_mirror_may_lack_tombstones) == 1)
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} mirrors of link {{ $labels.link }} may have keys that the source has deleted."
          description: "`ringmill link verify` tells. Delete such a topic to have it copied anew."
      - alert: RingmillBucketFailing
        expr: ringmill_remote_usable == 0 or ringmill_remote_failing_partitions > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write to the bucket of tiered storage."
          description: "Records stay on its disks, which fill up. Its log has the cause, and `ringmill doctor` tries the store."
      - alert: RingmillBucketBehind
        expr: ringmill_remote_lag_seconds > ringmill_remote_upload_interval_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The bucket is {{ $value | humanizeDuration }} behind {{ $labels.instance }}."
          description: A restore would lose that much. Mend the store, or raise remote.log.manager.copy.max.bytes.per.second.
      - alert: RingmillBucketErrors
        expr: sum without (operation) (rate(ringmill_remote_errors_total[5m])) > 0.05 * sum without (operation) (rate(ringmill_remote_requests_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a twentieth of the requests of {{ $labels.instance }} to the bucket fail."
          description: Consumers of old records must try again. The broker's log has the cause.
