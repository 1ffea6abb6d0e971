package main

// Short-lived applications, each with a new topic, client id, transactional id and group. A node must forget them all.

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func visit(c cluster) {
	visits := newCounter(nil, "short-lived applications")
	admin := c.connect()
	for number := 0; ; number++ {
		name := fmt.Sprintf("visitor-%d", number)
		persist("create "+name, func() error { return createTopic(admin, name) })
		if err := writeAndRead(c, name, number%2 == 0); err != nil {
			log.Printf("%s gave up: %v", name, err)
		} else {
			visits.Add(1)
		}
		persist("delete "+name, func() error { return deleteTopic(admin, name) })
		time.Sleep(2 * time.Second)
	}
}

func persist(what string, attempt func() error) {
	for err := attempt(); err != nil; err = attempt() {
		log.Printf("failed to %s: %v", what, err)
		time.Sleep(time.Second)
	}
}

func writeAndRead(c cluster, name string, hasNewProtocol bool) error {
	until, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := time.AfterFunc(30*time.Second, cancel)
	options := []kgo.Opt{
		kgo.WithContext(until), kgo.ClientID(name), kgo.TransactionalID(name), kgo.UnknownTopicRetries(-1),
		kgo.ConsumerGroup(name), kgo.ConsumeTopics(name),
	}
	if hasNewProtocol {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := c.connect(options...)
	defer client.Close()

	if err := client.BeginTransaction(); err != nil {
		return err
	}
	if err := client.ProduceSync(until, &kgo.Record{Topic: name, Value: []byte(name)}).FirstErr(); err != nil {
		return err
	}
	if err := client.EndTransaction(until, kgo.TryCommit); err != nil {
		return err
	}
	if !limit.Reset(patience / 2) {
		return context.Canceled
	}
	for until.Err() == nil {
		if records := poll(until, c, client).Records(); len(records) > 0 {
			if len(records) > 1 || string(records[0].Value) != name {
				log.Fatalf("%s has read %d records, of which the first is %q", name, len(records), records[0].Value)
			}
			return client.CommitRecords(until, records...)
		}
	}
	log.Fatalf("%s has committed a record, and cannot read it", name)
	return nil
}

func createTopic(admin *kgo.Client, name string) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 2, ReplicationFactor: -1}}
	response, err := request.RequestWith(ctx, admin)
	if err != nil {
		return err
	}
	return unless(kerr.TopicAlreadyExists, response.Topics[0].ErrorCode)
}

func deleteTopic(admin *kgo.Client, name string) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	response, err := request.RequestWith(ctx, admin)
	if err != nil {
		return err
	}
	return unless(kerr.UnknownTopicOrPartition, response.Topics[0].ErrorCode)
}

// unless forgives the error that a request gets when an earlier try has succeeded.
func unless(forgiven error, code int16) error {
	if err := kerr.ErrorForCode(code); !errors.Is(err, forgiven) {
		return err
	}
	return nil
}
