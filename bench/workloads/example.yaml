# A workload in the format of the OpenMessaging Benchmark:
#   bench/compare --workload bench/workloads/example.yaml
name: Two keyed topics with two subscriptions each

topics: 2
partitionsPerTopic: 4
keyDistributor: KEY_ROUND_ROBIN

messageSize: 512
useRandomizedPayloads: true
randomBytesRatio: 0.5
randomizedPayloadPoolSize: 100

producersPerTopic: 2
producerRate: 4000
subscriptionsPerTopic: 2
consumerPerSubscription: 2
consumerBacklogSizeGB: 0

warmupDurationMinutes: 1
testDurationMinutes: 2
