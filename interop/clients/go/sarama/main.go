// Command sarama joins a group, takes a number of records, commits exactly those, and leaves. It
// reads its one request from standard input and replies on standard output.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"sync"

	"github.com/IBM/sarama"
)

type request struct {
	Topic string `json:"topic"`
	Group string `json:"group"`
	Count int    `json:"count"`
}

type taken struct {
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Value     string `json:"value"`
}

// taker is called on one goroutine per partition.
type taker struct {
	count  int
	finish context.CancelFunc
	lock   sync.Mutex
	all    []taken
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: sarama HOST:PORT")
	}
	var r request
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil {
		log.Fatal(err)
	}
	all, err := takeAndCommit(os.Args[1], r)
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(map[string]any{"result": all}); err != nil {
		log.Fatal(err)
	}
}

func takeAndCommit(bootstrap string, r request) ([]taken, error) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	group, err := sarama.NewConsumerGroup([]string{bootstrap}, r.Group, config)
	if err != nil {
		return nil, err
	}
	ctx, finish := context.WithCancel(context.Background())
	defer finish()
	handler := &taker{count: r.Count, finish: finish}
	// Consume returns at each rebalance.
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{r.Topic}, handler)
	}
	return handler.all, errors.Join(err, group.Close())
}

func (*taker) Setup(sarama.ConsumerGroupSession) error { return nil }

func (*taker) Cleanup(session sarama.ConsumerGroupSession) error {
	session.Commit()
	return nil
}

func (t *taker) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		t.lock.Lock()
		if len(t.all) < t.count {
			t.all = append(t.all, taken{message.Partition, message.Offset, string(message.Value)})
			session.MarkMessage(message, "")
		}
		if len(t.all) == t.count {
			t.finish()
		}
		t.lock.Unlock()
	}
	return nil
}
