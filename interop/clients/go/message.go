package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// position is where a record is, and the time that it carries.
type position struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
	Timestamp int64 `json:"timestamp"`
}

// message is a Kafka record as it travels to and from the harness. JSON keeps a nil slice (null)
// apart from an empty one (""), as Kafka does.
type message struct {
	position
	Key     []byte   `json:"key"`
	Value   []byte   `json:"value"`
	Headers []header `json:"headers"`
}

type header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

func positionOf(record *kgo.Record) position {
	return position{record.Partition, record.Offset, record.Timestamp.UnixMilli()}
}

func messageOf(record *kgo.Record) message {
	headers := []header{}
	for _, each := range record.Headers {
		headers = append(headers, header(each))
	}
	return message{positionOf(record), record.Key, record.Value, headers}
}

func (m message) record(topic string) *kgo.Record {
	record := &kgo.Record{
		Topic:     topic,
		Partition: m.Partition,
		Timestamp: time.UnixMilli(m.Timestamp),
		Key:       m.Key,
		Value:     m.Value,
	}
	for _, each := range m.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader(each))
	}
	return record
}
