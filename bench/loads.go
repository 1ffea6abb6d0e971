package main

// The ways in which records are written, and how they are read back.

import (
	"bytes"
	"context"
	"encoding/binary"
	"log"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// cost is what a load took of the clock and of the brokers' CPU, in seconds.
type cost struct{ wall, cpu float64 }

func (c *cluster) costOf(load func()) cost {
	cpu, began := c.cpuSeconds(), time.Now()
	load()
	return cost{time.Since(began).Seconds(), c.cpuSeconds() - cpu}
}

func (c cost) percentOfACore() float64 {
	return c.cpu / c.wall * 100
}

// text is what values are cut from. With four bits in each letter, it compresses to about half.
var text = func() []byte {
	letters := make([]byte, 4<<20)
	for at := range letters {
		letters[at] = 'a' + byte(rand.IntN(16))
	}
	return letters
}()

func value(number, size int) []byte {
	from := number * 1031 % (len(text) - size)
	return text[from : from+size]
}

// record carries its number in its timestamp, so that its value need not be copied.
func (t *topic) record(number, partition int) *kgo.Record {
	return &kgo.Record{
		Topic:     t.name,
		Partition: int32(partition % t.partitions),
		Value:     value(number, t.size),
		Timestamp: time.UnixMilli(firstTimestamp + int64(number)),
	}
}

// firstTimestamp is far enough back that no record lies in the future.
var firstTimestamp = time.Now().Add(-24 * time.Hour).UnixMilli()

func numberOf(record *kgo.Record) int {
	return int(record.Timestamp.UnixMilli() - firstTimestamp)
}

// take reserves numbers for that many records, and returns the first.
func (t *topic) take(count, size int) int {
	t.written, t.size = t.written+count, size
	return t.written - count
}

func mustSucceed(_ *kgo.Record, err error) {
	check(err)
}

// runLength is how many records in a row writeInBulk sends to one partition.
const runLength = 64

// writeInBulk writes as fast as one batching producer can.
func (t *topic) writeInBulk(count, size int, options ...kgo.Opt) cost {
	batching := []kgo.Opt{kgo.ProducerLinger(5 * time.Millisecond), kgo.MaxBufferedRecords(32 << 20 / size)}
	client, first := t.connect(append(batching, options...)...), t.take(count, size)
	defer client.Close()
	return t.costOf(func() {
		for number := first; number < first+count; number++ {
			client.Produce(ctx, t.record(number, number/runLength), mustSucceed)
		}
		check(client.Flush(ctx))
	})
}

// writeInTurns has each writer await one group of 100-byte records before it sends the next. A single record goes to
// the writer's own partition, and several go by their keys.
func (t *topic) writeInTurns(writers, group, count int) cost {
	var options []kgo.Opt
	if group > 1 {
		options = append(options, kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	}
	var next atomic.Int64
	next.Store(int64(t.take(writers*group+count, 100)))
	send := func(client *kgo.Client, writer int) bool {
		var records []*kgo.Record
		end := int(next.Add(int64(group)))
		for number := end - group; number < min(end, t.written); number++ {
			records = append(records, t.record(number, writer))
			if group > 1 {
				records[len(records)-1].Key = binary.BigEndian.AppendUint32(nil, uint32(number))
			}
		}
		check(client.ProduceSync(ctx, records...).FirstErr())
		return end < t.written
	}
	clients := make([]*kgo.Client, writers)
	for writer := range clients {
		clients[writer] = t.connect(options...)
		defer clients[writer].Close()
		send(clients[writer], writer)
	}
	return t.costOf(func() {
		var all sync.WaitGroup
		for writer, client := range clients {
			all.Go(func() {
				for send(client, writer) {
				}
			})
		}
		all.Wait()
	})
}

type latencies []time.Duration

// percentile is in milliseconds, and leaves out the first tenth, which pays for connecting.
func (l latencies) percentile(rank int) float64 {
	sorted := slices.Sorted(slices.Values(l[len(l)/10:]))
	return float64(sorted[len(sorted)*rank/100]) / float64(time.Millisecond)
}

type paced struct {
	cost
	acknowledged, delivered latencies
}

// writeAtAPace sends 1 KiB each millisecond to an empty topic, whatever is still outstanding, while a consumer reads.
func (t *topic) writeAtAPace(count int) paced {
	return t.writeAtAPaceFor(t.cluster, count)
}

// writeAtAPaceFor has the consumer read from that cluster.
func (t *topic) writeAtAPaceFor(target *cluster, count int) paced {
	result := paced{acknowledged: make(latencies, count), delivered: make(latencies, count)}
	client, began, sentAt := t.connect(), time.Now(), make([]atomic.Int64, count)
	defer client.Close()
	age := func(record *kgo.Record) time.Duration {
		return time.Since(began) - time.Duration(sentAt[numberOf(record)].Load())
	}
	t.take(count, 1024)
	result.cost = t.costOf(func() {
		var reader sync.WaitGroup
		reader.Go(func() { t.in(target).read(count, func(it *kgo.Record) { result.delivered[numberOf(it)] = age(it) }) })
		for number := range count {
			time.Sleep(time.Duration(number)*time.Millisecond - time.Since(began))
			sentAt[number].Store(int64(time.Since(began)))
			client.Produce(ctx, t.record(number, number), func(it *kgo.Record, err error) {
				check(err)
				result.acknowledged[number] = age(it)
			})
		}
		check(client.Flush(ctx))
		reader.Wait()
	})
	t.in(target).readBack()
	return result
}

// readBack fails unless the topic holds each record that was written, once and unchanged.
func (t *topic) readBack() cost {
	seen, found, probes := make([]bool, t.written), 0, 0
	note := func(record *kgo.Record) {
		switch number := numberOf(record); {
		case number < 0:
			probes++
		case seen[number] || !bytes.Equal(record.Value, value(number, t.size)):
			log.Fatalf("%s: record %d of %s is there twice, or has changed", t.broker.name, number, t.name)
		default:
			seen[number] = true
			found++
		}
	}
	stored := t.sumOf(latest)
	took := t.costOf(func() { t.read(stored, note, kgo.FetchMaxWait(100*time.Millisecond)) })
	if found < t.written || t.isProbed && probes == 0 {
		log.Fatalf("%s: %s has lost records: it holds %d of %d, and %d probes", t.broker.name, t.name, found, t.written, probes)
	}
	return took
}

func (t *topic) read(count int, each func(*kgo.Record), options ...kgo.Opt) {
	client := t.connect(append(options, kgo.ConsumeTopics(t.name))...)
	defer client.Close()
	for count > 0 {
		limited, cancel := context.WithTimeout(ctx, 2*time.Minute)
		fetches := client.PollFetches(limited)
		cancel()
		if err := fetches.Err(); err != nil {
			log.Fatalf("%s: %d records of %s do not arrive: %v", t.broker.name, count, t.name, err)
		}
		fetches.EachRecord(each)
		count -= fetches.NumRecords()
	}
}
