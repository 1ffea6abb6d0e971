package main

// Clients, and the topics that they use.

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var ctx = context.Background()

// connect makes a client whose writes are idempotent and acks=all.
func (c *cluster) connect(options ...kgo.Opt) *kgo.Client {
	common := []kgo.Opt{
		kgo.SeedBrokers(c.servers()...),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}
	return must(kgo.NewClient(append(common, options...)...))
}

type topic struct {
	*cluster
	name       string
	partitions int
	// How many records have been sent, and the size of their values. Each holds its number.
	written, size int
	// Whether a probe was acknowledged. One whose answer was lost may be there too.
	isProbed bool
}

// create returns once every broker knows that each partition has a replica in sync on each node. The leaders take
// turns, beginning with the first node.
func (c *cluster) create(partitions int, first *node, config settings) *topic {
	c.topics++
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic, wanted.NumPartitions, wanted.ReplicationFactor = fmt.Sprint("topic", c.topics), -1, -1
	for index := range int32(partitions) {
		var replicas []int32
		for rank := range c.nodes {
			replicas = append(replicas, c.nodes[(int(first.id-1+index)+rank)%len(c.nodes)].id)
		}
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: index, Replicas: replicas,
		})
	}
	for name, value := range config {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	check(kerr.ErrorForCode(must(request.RequestWith(ctx, c.admin)).Topics[0].ErrorCode))
	created := &topic{cluster: c, name: wanted.Topic, partitions: partitions}
	created.awaitWhole()
	return created
}

// in is the topic as that cluster should hold it now.
func (t topic) in(holder *cluster) *topic {
	t.cluster = holder
	return &t
}

func (t *topic) delete() {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames, request.Topics = []string{t.name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &t.name}}
	check(kerr.ErrorForCode(must(request.RequestWith(ctx, t.admin)).Topics[0].ErrorCode))
	// Removing its files must not be charged to the next load.
	time.Sleep(time.Second)
	syscall.Sync()
}

// metadata is one node's own view, or nil if it does not answer.
func (c *cluster) metadata(of *node, topics ...kmsg.MetadataRequestTopic) *kmsg.MetadataResponse {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = append([]kmsg.MetadataRequestTopic{}, topics...)
	limited, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	response, _ := request.RequestWith(limited, c.admin.SeedBrokers()[of.id-1])
	return response
}

func (c *cluster) awaitBrokers() {
	for _, node := range c.nodes {
		await("all brokers", 10*time.Millisecond, func() bool {
			view := c.metadata(node)
			return view != nil && len(view.Brokers) == len(c.nodes)
		})
	}
}

func (c *cluster) activeController() *node {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}
	return c.nodes[must(request.RequestWith(ctx, c.admin.SeedBrokers()[0])).Topics[0].Partitions[0].LeaderID-1]
}

type partition = kmsg.MetadataResponseTopicPartition

// awaitEach waits until every running node sees every partition so.
func (t *topic) awaitEach(what string, holds func(partition) bool) {
	for _, node := range t.nodes {
		await(what, 20*time.Millisecond, func() bool {
			if node.process == nil {
				return true
			}
			view := t.metadata(node, kmsg.MetadataRequestTopic{Topic: &t.name})
			return view != nil && len(view.Topics[0].Partitions) == t.partitions &&
				!slices.ContainsFunc(view.Topics[0].Partitions, func(it partition) bool { return !holds(it) })
		})
	}
}

func (t *topic) awaitWhole() {
	t.awaitEach("full ISRs", func(it partition) bool { return it.Leader > 0 && len(it.ISR) == len(t.nodes) })
}

const latest, earliest, earliestLocal = -1, -2, -4

// sumOf adds up one of those offsets over the partitions.
func (t *topic) sumOf(bound int64) (sum int) {
	asked := kmsg.ListOffsetsRequestTopic{Topic: t.name}
	for index := range int32(t.partitions) {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{
			Partition: index, Timestamp: bound, CurrentLeaderEpoch: -1,
		})
	}
	await("the offsets of "+t.name, 100*time.Millisecond, func() bool {
		request := kmsg.NewPtrListOffsetsRequest()
		request.Topics = []kmsg.ListOffsetsRequestTopic{asked}
		response, err := request.RequestWith(ctx, t.admin)
		if err != nil {
			return false
		}
		found := response.Topics[0].Partitions
		sum = 0
		for _, it := range found {
			sum += int(it.Offset)
		}
		return !slices.ContainsFunc(found, func(it kmsg.ListOffsetsResponseTopicPartition) bool { return it.ErrorCode != 0 })
	})
	return sum
}
