package main

// Numbered records, and the readers that demand each of them once and in order.

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 3
	// perSecond is the rate of each partition of each stream.
	perSecond = 100
	// step is the time between two batches. It sets the number of requests, and so the soak's use of CPU.
	step = 500 * time.Millisecond
)

// A stream has one idempotent producer, so each record's offset is its number.
type stream struct {
	topic        string
	contents     func(partition int32, number int64) (key, value []byte)
	acknowledged [partitions]*counter
}

var events = newStream("events", numbered(500))

func newStream(topic string, contents func(int32, int64) ([]byte, []byte)) *stream {
	s := &stream{topic: topic, contents: contents}
	for partition := range partitions {
		s.acknowledged[partition] = newCounter(nil, "%s:%d acknowledged", topic, partition)
	}
	return s
}

func numbered(size int) func(int32, int64) ([]byte, []byte) {
	return func(partition int32, number int64) ([]byte, []byte) {
		random, value := rand.NewPCG(uint64(partition), uint64(number)), make([]byte, 0, size+8)
		for len(value) < size {
			value = binary.BigEndian.AppendUint64(value, random.Uint64())
		}
		return strconv.AppendInt(nil, number, 10), value
	}
}

func recordOffset(record *kgo.Record) int64 {
	return record.Offset
}

func recordKey(record *kgo.Record) int64 {
	return must(strconv.ParseInt(string(record.Key), 10, 64))
}

func (s *stream) write(writing context.Context, c cluster) {
	client := c.connect(kgo.StopProducerOnDataLossDetected(), kgo.UnknownTopicRetries(-1))
	began := time.Now()
	for next := int64(0); writing.Err() == nil; time.Sleep(step) {
		for due := int64(time.Since(began).Seconds() * perSecond); next < due; next++ {
			for partition := range int32(partitions) {
				s.send(client, partition, next)
			}
		}
	}
	if err := client.Flush(ctx); err != nil {
		log.Fatal(err)
	}
}

func (s *stream) send(client *kgo.Client, partition int32, number int64) {
	key, value := s.contents(partition, number)
	record := &kgo.Record{Topic: s.topic, Partition: partition, Key: key, Value: value}
	client.Produce(ctx, record, func(_ *kgo.Record, err error) {
		if err != nil || record.Offset != number {
			log.Fatalf("record %d of %s:%d got offset %d, and error %v", number, s.topic, partition, record.Offset, err)
		}
		s.acknowledged[partition].Add(1)
	})
}

func (s *stream) expect(c cluster, record *kgo.Record, number int64) {
	key, value := s.contents(record.Partition, number)
	if !bytes.Equal(record.Key, key) || !bytes.Equal(record.Value, value) {
		log.Fatalf("%s: %s:%d has key %s at offset %d, and not the contents of record %d",
			c.name, record.Topic, record.Partition, record.Key, record.Offset, number)
	}
}

type poller interface {
	PollFetches(context.Context) kgo.Fetches
}

// poll tolerates every error but those that tell of a loss. An error that lasts makes a counter stand still.
func poll(until context.Context, c cluster, client poller) kgo.Fetches {
	fetches := client.PollFetches(until)
	fetches.EachError(func(topic string, partition int32, err error) {
		if _, isLoss := errors.AsType[*kgo.ErrDataLoss](err); isLoss || errors.Is(err, kerr.OffsetOutOfRange) {
			log.Fatalf("%s: %s:%d has lost records: %v", c.name, topic, partition, err)
		}
		if until.Err() == nil {
			log.Printf("%s: a fetch of %s:%d failed: %v", c.name, topic, partition, err)
		}
	})
	return fetches
}

func (c cluster) read(topic string, starts map[int32]kgo.Offset, own ...kgo.Opt) *kgo.Client {
	assigned := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts})
	return c.connect(append(own, assigned, kgo.ConsumeResetOffset(kgo.NoResetOffset()))...)
}

// follow reads a topic that must hold just the records of a stream. It prefers the node that is never restarted.
func follow(c cluster, topic string, of *stream, numberOf func(*kgo.Record) int64) {
	var read [partitions]*counter
	starts := map[int32]kgo.Offset{}
	for partition := range int32(partitions) {
		read[partition] = newCounter(of.acknowledged[partition], "%s:%d read from the %s", topic, partition, c.name)
		starts[partition] = kgo.NewOffset().At(0)
	}
	client := c.read(topic, starts, kgo.Rack("1"))
	for {
		poll(ctx, c, client).EachRecord(func(record *kgo.Record) {
			next := read[record.Partition].Load()
			if numberOf(record) != next {
				log.Fatalf("%s: %s:%d has record %d at offset %d, where record %d is due",
					c.name, topic, record.Partition, numberOf(record), record.Offset, next)
			}
			of.expect(c, record, next)
			read[record.Partition].Add(1)
		})
	}
}

// readOldRecords reads events that have left the disks, and are still within retention.
func readOldRecords(c cluster) {
	const age, length = 120 * perSecond, 10 * perSecond
	read := newCounter(nil, "old events read")
	for range time.Tick(3 * time.Second) {
		partition := rand.Int32N(partitions)
		first := max(0, events.acknowledged[partition].Load()-age)
		end := min(first+length, events.acknowledged[partition].Load())
		client := c.read(events.topic, map[int32]kgo.Offset{partition: kgo.NewOffset().At(first)})
		for next := first; next < end; {
			poll(ctx, c, client).EachRecord(func(record *kgo.Record) {
				events.expect(c, record, next)
				next++
			})
		}
		client.Close()
		read.Add(end - first)
	}
}
