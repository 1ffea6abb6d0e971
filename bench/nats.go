package main

// NATS JetStream with three replicas and a sync for every write: a Raft system that gives the same guarantee.

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsSettings = `server_name: node-%d
listen: %s
jetstream { store_dir: %q, sync_interval: always }
cluster { name: bench, listen: %s, routes: [nats://%s, nats://%s, nats://%s] }
`

func startNATS(found *results) *cluster {
	c, addresses := &cluster{broker: natsJetStream, found: found}, freeAddresses(6)
	check(os.MkdirAll(*output, 0o755))
	for index := range 3 {
		stem := must(filepath.Abs(fmt.Sprint(*output, "/nats-", index+1)))
		check(os.RemoveAll(stem))
		file := fmt.Sprintf(natsSettings, index+1, addresses[index], stem, addresses[3+index],
			addresses[3], addresses[4], addresses[5])
		check(os.WriteFile(stem+".conf", []byte(file), 0o644))
		process := command([]string{*natsPath, "-c", stem + ".conf", "-l", stem + ".log"})
		check(process.Start())
		c.nodes = append(c.nodes, &node{id: int32(index + 1), address: addresses[index], stem: stem, process: process})
	}
	return c
}

// streams take the place of a topic's partitions. Each is a Raft group.
type streams struct {
	*cluster
	all []jetstream.Stream
	// leaders holds the node that leads each stream.
	leaders []*node
}

func connectToNATS(to *node) (client jetstream.JetStream) {
	await("NATS to listen", 50*time.Millisecond, func() bool {
		connection, err := nats.Connect(to.address)
		if err == nil {
			client = must(jetstream.New(connection, jetstream.WithPublishAsyncMaxPending(1<<20)))
		}
		return err == nil
	})
	return client
}

func (s *streams) subject(stream int) string {
	return s.all[stream%len(s.all)].CachedInfo().Config.Name
}

func (c *cluster) createStreams(admin jetstream.JetStream) *streams {
	s := &streams{cluster: c}
	c.topics++
	for index := range usualPartitions {
		config := jetstream.StreamConfig{Name: fmt.Sprintf("topic%d-%d", c.topics, index), Replicas: 3}
		await("a stream with a leader", 100*time.Millisecond, func() bool {
			stream, err := admin.CreateStream(ctx, config)
			var leader int
			if err == nil {
				_, err = fmt.Sscanf(stream.CachedInfo().Cluster.Leader, "node-%d", &leader)
			}
			if err == nil {
				s.all, s.leaders = append(s.all, stream), append(s.leaders, c.nodes[leader-1])
			}
			return err == nil
		})
	}
	return s
}

// expect fails unless the streams hold that many records.
func (s *streams) expect(count int) {
	for _, stream := range s.all {
		count -= int(must(stream.Info(ctx)).State.Msgs)
	}
	if count != 0 {
		log.Fatalf("%s is short of %d records", s.name, count)
	}
}

// writeAtAPace is as for a topic, but no consumer reads. Each record goes straight to its stream's leader.
func (s *streams) writeAtAPace(count int) paced {
	clients := map[*node]jetstream.JetStream{}
	for _, node := range s.nodes {
		clients[node] = connectToNATS(node)
		defer clients[node].Conn().Close()
	}
	result, began := paced{acknowledged: make(latencies, count)}, time.Now()
	result.cost = s.costOf(func() {
		var all sync.WaitGroup
		for number := range count {
			time.Sleep(time.Duration(number)*time.Millisecond - time.Since(began))
			sentAt := time.Now()
			answer := must(clients[s.leaders[number%usualPartitions]].PublishAsync(s.subject(number), value(number, 1024)))
			all.Go(func() {
				select {
				case <-answer.Ok():
					result.acknowledged[number] = time.Since(sentAt)
				case err := <-answer.Err():
					check(err)
				}
			})
		}
		all.Wait()
	})
	s.expect(count)
	return result
}

func (s *streams) writeInTurns(writers, count int) cost {
	clients := make([]jetstream.JetStream, writers)
	for writer := range clients {
		clients[writer] = connectToNATS(s.leaders[writer%usualPartitions])
		defer clients[writer].Conn().Close()
	}
	var sent atomic.Int64
	took := s.costOf(func() {
		var all sync.WaitGroup
		for writer, client := range clients {
			all.Go(func() {
				for sent.Add(1) <= int64(count) {
					must(client.Publish(ctx, s.subject(writer), value(writer, 100)))
				}
			})
		}
		all.Wait()
	})
	s.expect(count)
	return took
}

// raftPeer notes the same rows as `throughput` does for small writes.
func raftPeer(found *results) {
	c := startNATS(found)
	admin := connectToNATS(c.nodes[0])
	c.notePaced("", c.createStreams(admin).writeAtAPace(scaled(15_000)), syncedTargets)
	count := scaled(60_000)
	c.noteTurns("32 writers", c.createStreams(admin).writeInTurns(32, count), count, syncedTargets)
	admin.Conn().Close()
	c.kill(c.nodes...)
	for _, node := range c.nodes {
		check(os.RemoveAll(node.stem))
	}
	syscall.Sync()
	found.save(*output)
}
