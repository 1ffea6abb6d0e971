package main

import (
	"context"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct{}

func (kafkaGo) produce(servers []string, topic string, lines <-chan []byte) {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(servers...),
		Topic:        topic,
		Balancer:     &kafka.Hash{},
		RequiredAcks: kafka.RequireAll,
		Compression:  kafka.Snappy,
		BatchTimeout: 10 * time.Millisecond,
		MaxAttempts:  60, // It learns of a new leader only from its periodic look at the metadata.
		Async:        true,
		Completion:   func(_ []kafka.Message, err error) { check(err) },
		ErrorLogger:  log.Default(),
	}
	for line := range lines {
		check(writer.WriteMessages(context.Background(), kafka.Message{Key: line, Value: line}))
	}
	check(writer.Close())
}

func (kafkaGo) consume(servers []string, topic, group string, seen *tally) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:     servers,
		Topic:       topic,
		GroupID:     group,
		MaxWait:     500 * time.Millisecond, // Closing waits for an idle fetch.
		ErrorLogger: log.Default(),
	})
	// A commit fails if the coordinator has moved. The reader then joins again, and repeats what is not committed.
	for isCommitted := false; !isCommitted; {
		record, err := reader.FetchMessage(context.Background())
		check(err)
		seen.add(record.Partition, record.Value)
		isCommitted = reader.CommitMessages(context.Background(), record) == nil && seen.isComplete()
	}
	check(reader.Close())
}
