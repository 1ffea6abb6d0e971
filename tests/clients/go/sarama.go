package main

import (
	"context"
	"errors"
	"log"
	"net"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

type saramaGo struct{}

func (saramaGo) produce(servers []string, topic string, lines <-chan []byte) {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Compression = sarama.CompressionZSTD
	config.Producer.Return.Successes = true
	config.Producer.Retry.Max = 100 // The default gives a failover 300 ms.
	config.Net.MaxOpenRequests = 1
	producer, err := sarama.NewSyncProducer(servers, config)
	check(err)
	for line := range lines {
		bytes := sarama.ByteEncoder(line)
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Key: bytes, Value: bytes})
		check(err)
	}
	check(producer.Close())
}

func (saramaGo) consume(servers []string, topic, group string, seen *tally) {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer, err := sarama.NewConsumerGroup(servers, group, config)
	check(err)
	running, stop := context.WithCancel(context.Background())
	handler := &saramaHandler{seen: seen, stop: stop}
	// Each call is one session, which commits what it has marked as it ends.
	for running.Err() == nil {
		err := consumer.Consume(running, []string{topic}, handler)
		// It leaves the retry to its caller when it is sent to a coordinator that has just died.
		if network := (*net.OpError)(nil); errors.As(err, &network) {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		check(err)
	}
	check(consumer.Close())
}

type saramaHandler struct {
	lock sync.Mutex
	seen *tally
	stop func()
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		h.lock.Lock()
		h.seen.add(int(record.Partition), record.Value)
		session.MarkMessage(record, "")
		if h.seen.isComplete() {
			h.stop()
		}
		h.lock.Unlock()
	}
	return nil
}
