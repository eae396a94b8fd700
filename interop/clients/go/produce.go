package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

// produce sends the records and returns where the broker put each.
func produce(ctx context.Context, bootstrap string, r request) ([]position, error) {
	codec, known := codecs[r.Codec]
	if !known {
		return nil, fmt.Errorf("no codec %q", r.Codec)
	}
	client, err := open(bootstrap,
		kgo.ProducerBatchCompression(codec),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		// A tiny record that left in a batch of its own would be sent uncompressed.
		kgo.ManualFlushing(),
	)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return send(ctx, client, r)
}

func send(ctx context.Context, client *kgo.Client, r request) ([]position, error) {
	positions := make([]position, len(r.Records))
	failures := make([]error, len(r.Records))
	for i, each := range r.Records {
		client.Produce(ctx, each.record(r.Topic), func(stored *kgo.Record, err error) {
			positions[i], failures[i] = positionOf(stored), err
		})
	}
	if err := client.Flush(ctx); err != nil {
		return nil, err
	}
	return positions, errors.Join(failures...)
}
