// Command franz-go lets the interop harness drive the franz-go client. It answers each line of
// JSON on standard input with one line on standard output.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

type request struct {
	Command  string            `json:"command"`
	Topic    string            `json:"topic"`
	Codec    string            `json:"codec"`
	Records  []message         `json:"records"`
	Group    string            `json:"group"`
	Count    int               `json:"count"`
	Settings map[string]string `json:"settings"`
	Producer string            `json:"producer"`
}

type reply struct {
	Result any    `json:"result"`
	Error  string `json:"error,omitempty"`
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: franz-go HOST:PORT")
	}
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next request
		if err := in.Decode(&next); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := execute(context.Background(), os.Args[1], next)
		answer := reply{Result: result}
		if err != nil {
			answer = reply{Error: err.Error()}
		}
		if err := out.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}

func execute(ctx context.Context, bootstrap string, r request) (any, error) {
	if r.Producer != "" {
		return transact(ctx, bootstrap, r)
	}
	switch r.Command {
	case "produce":
		return produce(ctx, bootstrap, r)
	case "consume":
		return readToEnd(ctx, bootstrap, r)
	case "take_and_commit":
		return takeAndCommit(ctx, bootstrap, r)
	default:
		return nil, fmt.Errorf("no command %q", r.Command)
	}
}

func open(bootstrap string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, basics(bootstrap)...)...)
}

func basics(bootstrap string) []kgo.Opt {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)
	return []kgo.Opt{kgo.SeedBrokers(bootstrap), kgo.WithLogger(logger)}
}
