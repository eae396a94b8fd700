package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// producer is transactional, and lives from one command to the next.
type producer struct {
	client *kgo.Client
	// Only a producer that also consumes in a group has one.
	session *kgo.GroupTransactSession
	// The EndTxn that would commit the latest transaction.
	commit kmsg.EndTxnRequest
}

var producers = map[string]*producer{}

func transact(ctx context.Context, bootstrap string, r request) (any, error) {
	if r.Command == "init" {
		return nil, initProducer(ctx, bootstrap, r)
	}
	p := producers[r.Producer]
	switch r.Command {
	case "begin":
		if err := p.client.BeginTransaction(); err != nil {
			return nil, err
		}
		return nil, p.identify(ctx)
	case "send":
		return send(ctx, p.client, r)
	case "take":
		return take(ctx, p.client, r.Count)
	case "commit":
		return nil, p.end(ctx, kgo.TryCommit)
	case "abort":
		return nil, p.end(ctx, kgo.TryAbort)
	case "repeat_commit":
		response, err := p.commit.RequestWith(ctx, p.client)
		if err != nil {
			return nil, err
		}
		return nil, kerr.ErrorForCode(response.ErrorCode)
	case "close":
		p.client.Close()
		delete(producers, r.Producer)
		return nil, nil
	default:
		return nil, fmt.Errorf("no command %q", r.Command)
	}
}

func initProducer(ctx context.Context, bootstrap string, r request) error {
	timeout, err := time.ParseDuration(r.Settings["transaction.timeout.ms"] + "ms")
	if err != nil {
		return err
	}
	id := r.Settings["transactional.id"]
	options := append(basics(bootstrap),
		kgo.TransactionalID(id),
		kgo.TransactionTimeout(timeout),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)
	p := &producer{commit: kmsg.EndTxnRequest{TransactionalID: id, Commit: true}}
	if r.Group == "" {
		p.client, err = kgo.NewClient(options...)
	} else {
		options = append(options, kgo.ConsumerGroup(r.Group), kgo.ConsumeTopics(r.Topic))
		if p.session, err = kgo.NewGroupTransactSession(options...); err == nil {
			p.client = p.session.Client()
		}
	}
	if err != nil {
		return err
	}
	producers[r.Producer] = p
	return p.identify(ctx)
}

func (p *producer) end(ctx context.Context, how kgo.TransactionEndTry) error {
	if p.session == nil {
		return p.client.EndTransaction(ctx, how)
	}
	committed, err := p.session.End(ctx, how)
	if err == nil && committed != bool(how) {
		return errors.New("the transaction was aborted instead")
	}
	return err
}

// identify sends InitProducerId the first time.
func (p *producer) identify(ctx context.Context) (err error) {
	p.commit.ProducerID, p.commit.ProducerEpoch, err = p.client.ProducerID(ctx)
	return err
}
