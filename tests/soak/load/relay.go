package main

// Copies the events in transactions. Its output must have each event once, whatever was aborted or left open.

import (
	"context"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const relayed = "relayed"

func relay(c cluster) {
	committed := newCounter(nil, "transactions committed")
	aborted := newCounter(nil, "transactions aborted")
	abandoned := newCounter(nil, "transactions left open for the next relay")
	for {
		session := must(kgo.NewGroupTransactSession(c.options(
			kgo.TransactionalID("relay"), kgo.ConsumerGroup("relay"), kgo.InstanceID("relay"),
			kgo.ConsumeTopics(events.topic),
		)...))
		for replaced := time.Now().Add(30 * time.Second); ; time.Sleep(step) {
			if err := copyEvents(c, session); err != nil {
				log.Printf("the relay failed to write: %v", err)
				break
			}
			if time.Now().After(replaced) {
				abandoned.Add(1)
				break
			}
			isCommitted, err := session.End(ctx, committed.Load() < 4*aborted.Load())
			if err != nil {
				log.Printf("the relay failed to end a transaction: %v", err)
				break
			}
			if isCommitted {
				committed.Add(1)
			} else {
				aborted.Add(1)
			}
		}
		session.Close()
	}
}

func copyEvents(c cluster, session *kgo.GroupTransactSession) error {
	if err := session.Begin(); err != nil {
		return err
	}
	until, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var copies []*kgo.Record
	poll(until, c, session).EachRecord(func(event *kgo.Record) {
		copies = append(copies, &kgo.Record{Topic: relayed, Partition: event.Partition, Key: event.Key, Value: event.Value})
	})
	return session.ProduceSync(ctx, copies...).FirstErr()
}
