package main

// A share group. Every job must be accepted or get a dead letter.

import (
	"context"
	"log"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var jobs = newStream("jobs", numbered(50))

type job struct {
	partition int32
	number    int64
}

type queue struct {
	cluster
	released, deadLetters *counter

	// mutex guards the rest.
	mutex sync.Mutex
	// finished counts each partition's jobs up to its first unfinished one, and ahead has the finished ones beyond.
	finished [partitions]*counter
	ahead    map[job]bool
}

func workOnJobs(c cluster) {
	q := &queue{
		cluster:     c,
		released:    newCounter(nil, "jobs released"),
		deadLetters: newCounter(nil, "dead letters read"),
		ahead:       map[job]bool{},
	}
	for partition := range partitions {
		q.finished[partition] = newCounter(jobs.acknowledged[partition], "%s:%d finished", jobs.topic, partition)
	}
	for _, shift := range []time.Duration{17 * time.Second, time.Minute} {
		go func() {
			for {
				q.work(shift)
			}
		}()
	}
	q.readDeadLetters()
}

func (q *queue) work(shift time.Duration) {
	client := q.connect(kgo.ShareGroup("workers"), kgo.ConsumeTopics(jobs.topic))
	defer client.Close()
	until, cancel := context.WithTimeout(ctx, shift)
	defer cancel()
	for until.Err() == nil {
		poll(until, q.cluster, client).EachRecord(func(record *kgo.Record) {
			jobs.expect(q.cluster, record, record.Offset)
			switch {
			case record.Offset%211 == 0:
				record.Ack(kgo.AckReject)
			case record.Offset%53 == 0 && record.DeliveryCount() == 1:
				record.Ack(kgo.AckRelease)
				q.released.Add(1)
			default:
				record.Ack(kgo.AckAccept)
				q.finish(job{record.Partition, record.Offset})
			}
		})
		time.Sleep(step)
	}
}

func (q *queue) readDeadLetters() {
	client := q.read("dlq.jobs", map[int32]kgo.Offset{0: kgo.NewOffset().At(0)})
	for {
		poll(ctx, q.cluster, client).EachRecord(func(letter *kgo.Record) {
			header := func(name string) int64 {
				for _, it := range letter.Headers {
					if it.Key == "__dlq.errors."+name {
						return must(strconv.ParseInt(string(it.Value), 10, 64))
					}
				}
				log.Fatalf("the dead letter at offset %d names no %s", letter.Offset, name)
				return 0
			}
			dead := job{int32(header("partition")), header("offset")}
			jobs.expect(q.cluster, &kgo.Record{Partition: dead.partition, Key: letter.Key, Value: letter.Value}, dead.number)
			q.deadLetters.Add(1)
			q.finish(dead)
		})
	}
}

func (q *queue) finish(done job) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	finished := q.finished[done.partition]
	if done.number >= finished.Load() {
		q.ahead[done] = true
	}
	for next := (job{done.partition, finished.Load()}); q.ahead[next]; next.number++ {
		delete(q.ahead, next)
		finished.Add(1)
	}
}
