// Command kafka-go joins a group, takes a number of records, commits exactly those, and leaves. It
// reads its one request from standard input and replies on standard output.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"time"

	"github.com/segmentio/kafka-go"
)

type request struct {
	Topic string `json:"topic"`
	Group string `json:"group"`
	Count int    `json:"count"`
}

type taken struct {
	Partition int    `json:"partition"`
	Offset    int64  `json:"offset"`
	Value     string `json:"value"`
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: kafka-go HOST:PORT")
	}
	var r request
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil {
		log.Fatal(err)
	}
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{os.Args[1]},
		GroupID: r.Group,
		Topic:   r.Topic,
		// Close waits for the fetch under way.
		MaxWait:          200 * time.Millisecond,
		JoinGroupBackoff: 200 * time.Millisecond,
		ErrorLogger:      log.Default(),
	})
	all, err := takeAndCommit(context.Background(), reader, r.Count)
	if err := errors.Join(err, reader.Close()); err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(map[string]any{"result": all}); err != nil {
		log.Fatal(err)
	}
}

func takeAndCommit(ctx context.Context, reader *kafka.Reader, count int) ([]taken, error) {
	var all []taken
	var messages []kafka.Message
	for range count {
		message, err := reader.FetchMessage(ctx)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
		all = append(all, taken{message.Partition, message.Offset, string(message.Value)})
	}
	return all, reader.CommitMessages(ctx, messages...)
}
