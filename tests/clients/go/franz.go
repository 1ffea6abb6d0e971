package main

import (
	"context"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo struct{}

func (franzGo) connect(servers []string, options ...kgo.Opt) *kgo.Client {
	logger := kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil))
	// By default it looks for a new leader only every 5 seconds.
	options = append(options, kgo.SeedBrokers(servers...), logger, kgo.MetadataMinAge(500*time.Millisecond))
	client, err := kgo.NewClient(options...)
	check(err)
	return client
}

func (f franzGo) produce(servers []string, topic string, lines <-chan []byte) {
	client := f.connect(servers)
	defer client.Close()
	for line := range lines {
		record := &kgo.Record{Topic: topic, Key: line, Value: line}
		client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(client.Flush(context.Background()))
}

func (f franzGo) consume(servers []string, topic, group string, seen *tally) {
	client := f.connect(servers, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.DisableAutoCommit())
	defer client.Close()
	for !seen.isComplete() {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { seen.add(int(record.Partition), record.Value) })
	}
	check(client.CommitUncommittedOffsets(context.Background()))
}
