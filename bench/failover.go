package main

// How long a fault of the leader stops writes. Each node is the victim once, and so the active controller is too.

import (
	"bufio"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func failover(c *cluster) {
	for _, fault := range []struct {
		name   string
		signal syscall.Signal
		target float64
	}{{"kill -9", syscall.SIGKILL, 100}, {"a freeze", syscall.SIGSTOP, 12}, {"SIGTERM", syscall.SIGTERM, 30}} {
		c.noteWorst(less("Writes resume after "+fault.name+", s", fault.target), func(t *topic, victim *node) float64 {
			return t.outage(victim, fault.signal)
		})
	}
	c.noteWorst(less("Longest wait of a default librdkafka producer across kill -9, s", 25), (*topic).librdkafkasWait)
}

func (c *cluster) noteWorst(row row, measure func(*topic, *node) float64) {
	worst := 0.0
	for _, victim := range c.nodes {
		topic := c.create(1, victim, nil)
		worst = max(worst, measure(topic, victim))
		if victim.process == nil {
			c.start(victim)
		}
		c.awaitBrokers()
		topic.awaitWhole()
		topic.readBack()
	}
	c.note(row, worst)
}

// outage is timed by bare requests to the other brokers every 10 ms, so it holds no client's back-off.
func (t *topic) outage(victim *node, signal syscall.Signal) float64 {
	t.writeInTurns(1, 1, 100)
	// Later versions name a topic by its id.
	client := t.connect(kgo.MaxVersions(kversion.V3_9_0()))
	defer client.Close()
	others := slices.Delete(client.SeedBrokers(), int(victim.id-1), int(victim.id))
	takesAWrite := func(broker *kgo.Broker) bool {
		limited, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		response, err := t.probe().RequestWith(limited, broker)
		return err == nil && response.Topics[0].Partitions[0].ErrorCode == 0
	}
	victim.signal(signal)
	took := await("writes to resume", 10*time.Millisecond, func() bool { return slices.ContainsFunc(others, takesAWrite) })
	t.isProbed = true
	if signal == syscall.SIGSTOP {
		victim.signal(syscall.SIGCONT)
	} else {
		victim.awaitExit()
	}
	return took.Seconds()
}

// probe writes one record whose timestamp makes readers pass over it.
func (t *topic) probe() *kmsg.ProduceRequest {
	const lengthEnd, crcEnd = 12, 21
	record := kmsg.Record{}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: firstTimestamp - 1, MaxTimestamp: firstTimestamp - 1,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(nil),
	}
	draft := batch.AppendTo(nil)
	batch.Length = int32(len(draft) - lengthEnd)
	batch.CRC = int32(crc32.Checksum(draft[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{
		{Topic: t.name, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.AppendTo(nil)}}},
	}
	return request
}

func (t *topic) librdkafkasWait(victim *node) float64 {
	producer := command([]string{
		"target/clients/python/bin/python", "bench/librdkafka.py",
		strings.Join(t.servers(), ","), t.name, fmt.Sprint(firstTimestamp),
	})
	input, printed := must(producer.StdinPipe()), bufio.NewReader(must(producer.StdoutPipe()))
	check(producer.Start())
	must(printed.ReadString('\n'))
	t.kill(victim)
	check(input.Close())
	figures := strings.Fields(string(must(io.ReadAll(printed))))
	if err := producer.Wait(); err != nil {
		log.Fatalf("librdkafka failed: %v", err)
	}
	t.written = must(strconv.Atoi(figures[0]))
	return must(strconv.ParseFloat(figures[1], 64))
}
