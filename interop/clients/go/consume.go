package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// readToEnd returns every record of a topic, without joining a group.
func readToEnd(ctx context.Context, bootstrap string, r request) ([]message, error) {
	isolation, listEnds := kgo.ReadUncommitted(), (*kadm.Client).ListEndOffsets
	if r.Settings["isolation.level"] == "read_committed" {
		isolation, listEnds = kgo.ReadCommitted(), (*kadm.Client).ListCommittedOffsets
	}
	client, err := open(bootstrap,
		kgo.ConsumeTopics(r.Topic),
		kgo.FetchIsolationLevel(isolation),
		// A partition may end in a transaction's marker.
		kgo.KeepControlRecords(),
	)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	ends, err := listEnds(kadm.NewClient(client), ctx, r.Topic)
	if err != nil {
		return nil, err
	}
	if err := ends.Error(); err != nil {
		return nil, err
	}
	unfinished := map[int32]int64{}
	for partition, end := range ends[r.Topic] {
		if end.Offset > 0 {
			unfinished[partition] = end.Offset
		}
	}

	messages := []message{}
	for len(unfinished) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, record := range fetches.Records() {
			if !record.Attrs.IsControl() {
				messages = append(messages, messageOf(record))
			}
			if record.Offset+1 >= unfinished[record.Partition] {
				delete(unfinished, record.Partition)
			}
		}
	}
	return messages, nil
}
