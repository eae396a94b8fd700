package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

type taken struct {
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Value     string `json:"value"`
}

// takeAndCommit joins a group, takes a number of records, commits exactly those, and leaves.
func takeAndCommit(ctx context.Context, bootstrap string, r request) ([]taken, error) {
	options := []kgo.Opt{
		kgo.ConsumerGroup(r.Group), kgo.ConsumeTopics(r.Topic), kgo.DisableAutoCommit(),
	}
	if r.Settings["group.protocol"] == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client, err := open(bootstrap, options...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	all, err := take(ctx, client, r.Count)
	if err != nil {
		return nil, err
	}
	return all, client.CommitUncommittedOffsets(ctx)
}

func take(ctx context.Context, client *kgo.Client, count int) ([]taken, error) {
	var all []taken
	for len(all) < count {
		fetches := client.PollRecords(ctx, count-len(all))
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, record := range fetches.Records() {
			all = append(all, taken{record.Partition, record.Offset, string(record.Value)})
		}
	}
	return all, nil
}
