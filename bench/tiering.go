package main

// What tiered storage costs and saves. Each side of a comparison has a new cluster, so that no restore point or
// deletion of one falls into the other.

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	weedPath       = flag.String("weed", "", "the SeaweedFS server")
	turns          = flag.Int("turns", 4, "tiering-latency and tiering-reads: how often the two sides take turns")
	pacedSeconds   = flag.Int("paced-seconds", 15, "tiering-latency: the length of each turn")
	uploadInterval = flag.Duration("upload-interval", time.Second, "tiering-latency: how often the newest records are uploaded")
	readMiB        = flag.Int("read-mib", 1024, "tiering-reads: the partition's size, which must be above the cache's 128")
	replacedMiB    = flag.Int("replaced-mib", 10<<10, "tiering-replace: the topic's size; the disk needs three times that")
	localMiB       = flag.Int("local-mib", 16, "tiering-replace: each partition's local retention, and its segments' size")
	fewObjects     = flag.Int("objects", 1000, "tiering-memory: the smaller number of objects")
)

const (
	// It names all four parts. They need SeaweedFS, so they run only if named.
	allOfTiering = "tiering"
	// In bytes.
	mebibyte = 1 << 20
)

var tieringParts = []struct {
	name, about string
	measure     func(*results)
}{
	{"tiering-latency", "1,000 records/s with and without uploads", uploads},
	{"tiering-reads", "a consumer against a plain download, also with 30 ms more for each call", remoteReads},
	{"tiering-replace", "a node with an empty disk catches up, tiered and untiered", replacement},
	{"tiering-memory", "memory with ten times the objects", manyObjects},
}

func tiering(found *results) {
	// Clients retry for ever.
	defer time.AfterFunc(time.Hour, func() { log.Fatalf("tiering hangs; see the logs in %s", *output) }).Stop()
	for _, part := range tieringParts {
		if slices.Contains(flag.Args(), allOfTiering) || slices.Contains(flag.Args(), part.name) {
			part.measure(found)
			found.save(*output)
		}
	}
}

// startOn starts a cluster that tiers to that bucket, or has tiering off if it is nil.
func startOn(b *bucket, extra settings, found *results) *cluster {
	all := settings{"log.retention.check.interval.ms": "500"}
	if b != nil {
		b.prefix = fmt.Sprint("cluster", time.Now().UnixMilli())
		maps.Copy(all, settings{
			"remote.log.storage.system.enable":    "true",
			"remote.storage.url":                  "s3://" + bucketName + "/" + b.prefix,
			"remote.storage.endpoint":             "http://" + b.address,
			"remote.storage.access.key.id":        bucketKey,
			"remote.storage.secret.access.key":    bucketKey,
			"remote.log.manager.task.interval.ms": "500",
		})
		maps.Copy(all, extra)
	}
	c := newCluster(highwater, suite{extra: all, hasMetrics: true}, found)
	c.start(c.nodes...)
	c.awaitBrokers()
	return c
}

// countedMiB adds up a counter of bytes over the nodes.
func (c *cluster) countedMiB(metric string) (sum float64) {
	for _, node := range c.nodes {
		response := must(http.Get("http://" + node.monitor + "/metrics"))
		if _, rest, found := strings.Cut(string(must(io.ReadAll(response.Body))), "\n"+metric+" "); found {
			sum += must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / mebibyte
		}
		check(response.Body.Close())
	}
	return sum
}

// awaitEviction waits until at most that many records are left on the disks.
func (t *topic) awaitEviction(left int) {
	await("the records to leave the disks", 100*time.Millisecond, func() bool { return t.written-t.sumOf(earliestLocal) <= left })
}

func uploads(found *results) {
	store := newBucket()
	defer store.remove()
	p99 := map[*bucket][]float64{}
	sides := []*bucket{nil, store}
	for range *turns {
		for _, side := range sides {
			p99[side] = append(p99[side], p99On(side, found))
		}
		// Neither side is always the later one.
		slices.Reverse(sides)
	}
	found.note(highwater, atMost("1,000 records/s: p99 with uploads over that without", 1.2), median(p99[store])/median(p99[nil]))
}

func p99On(store *bucket, found *results) float64 {
	const uploaded = "highwater_tiering_uploaded_bytes_total"
	c := startOn(store, settings{"remote.storage.upload.interval.ms": fmt.Sprint(uploadInterval.Milliseconds())}, found)
	defer c.remove()
	config := settings{"remote.storage.enable": fmt.Sprint(store != nil)}
	// A new cluster's first writes and uploads are slower.
	warm := c.create(usualPartitions, c.nodes[0], config)
	warm.writeAtAPace(scaled(2000))
	if store != nil {
		await("a first upload", 100*time.Millisecond, func() bool { return len(store.objects()) >= warm.partitions })
	}

	topic, before := c.create(usualPartitions, c.nodes[0], config), c.countedMiB(uploaded)
	run := topic.writeAtAPace(scaled(*pacedSeconds * 1000))
	sent, written := c.countedMiB(uploaded)-before, float64(topic.written)/1024
	name := "1,000 records/s without uploads: "
	if store != nil {
		name = fmt.Sprintf("1,000 records/s with uploads every %v: ", *uploadInterval)
		if sent < written/2 && !*brief {
			log.Fatalf("only %s of %s MiB were uploaded during the load", short(sent), short(written))
		}
		c.note(shown(fmt.Sprintf("%sMiB uploaded while %s were written", name, short(written))), sent)
	}
	c.note(shown(name+"acknowledgement p50, ms"), run.acknowledged.percentile(50))
	c.note(shown(name+"acknowledgement p99, ms"), run.acknowledged.percentile(99))
	return run.acknowledged.percentile(99)
}

func remoteReads(found *results) {
	// With so small a heap, the consumer would collect its garbage every few fetches, on the cores that the brokers need.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	store := newBucket()
	defer store.remove()
	readFrom(store, fmt.Sprintf("%d MiB in the bucket: ", *readMiB), found)
	// Only requests are held up, so that the answers cost the relay no copy.
	far := relay(store.address, 30*time.Millisecond, 0)
	defer far.Close()
	readFrom(store.at(far.Addr().String()), fmt.Sprintf("%d MiB in the bucket, 30 ms more a call: ", *readMiB), found)
}

func readFrom(store *bucket, name string, found *results) {
	const downloaded = "highwater_tiering_downloaded_bytes_total"
	// Uploads of the tail, or an early eviction, would leave small objects, which slow the plain download.
	c := startOn(store, settings{"remote.storage.upload.interval.ms": "3600000"}, found)
	defer c.remove()
	topic := c.create(1, c.nodes[0], settings{"remote.storage.enable": "true"})
	// It would upload a tail too, and the bucket would hold those records twice.
	await("the first restore point", 100*time.Millisecond, func() bool { return len(store.list("points")) > 0 })
	topic.writeInBulk(scaled(*readMiB*1024), 1024)
	syscall.Sync()
	// No read from the bucket can be faster, so this shows whether the client is the limit.
	fromDisk := float64(topic.written) / 1024 / topic.readBack().wall
	c.note(shown(name+"one consumer while it is still on the disks, MiB/s"), fromDisk)
	run([]string{
		*highwaterPath, "topics", "alter", topic.name, "--config", "local.retention.bytes=0",
		"--bootstrap-server", c.nodes[0].address,
	})
	topic.awaitEviction(0)
	syscall.Sync()
	objects := store.objects()
	size := mebibytesOf(objects)
	c.note(shown(name+"objects"), float64(len(objects)))
	// Else the first side would have the colder store.
	store.download(objects)

	var plain, consumed []float64
	for turn := range *turns {
		plain = append(plain, size/store.download(objects))
		before := c.countedMiB(downloaded)
		consumed = append(consumed, size/topic.readBack().wall)
		if fetched := c.countedMiB(downloaded) - before; fetched < 0.95*size && !*brief {
			log.Fatalf("only %s of %s MiB came from the bucket, and the rest from the cache", short(fetched), short(size))
		}
		c.note(shown(name+"a plain download, MiB/s"), plain[turn])
		c.note(shown(name+"one consumer, MiB/s"), consumed[turn])
	}
	c.note(atLeast(name+"the consumer's rate over the download's", 0.7), median(consumed)/median(plain))
}

func replacement(found *results) {
	name := fmt.Sprintf("One of three replicas of %d MiB is replaced", *replacedMiB)
	untiered := secondsToReplace(nil, name+", untiered: ", found)
	store := newBucket()
	defer store.remove()
	tiered := secondsToReplace(store, fmt.Sprintf("%s, tiered, with %d MiB a partition local: ", name, *localMiB), found)
	found.note(highwater, atMost(name+": the time tiered over that untiered", 0.1), tiered/untiered)
}

func secondsToReplace(store *bucket, name string, found *results) float64 {
	c := startOn(store, nil, found)
	defer c.remove()
	local, config := *localMiB*mebibyte, settings{}
	if store != nil {
		config = settings{
			"remote.storage.enable": "true", "segment.bytes": fmt.Sprint(local), "local.retention.bytes": fmt.Sprint(local),
		}
	}
	topic := c.create(usualPartitions, c.nodes[0], config)
	// In steps, so that the disk never holds three replicas of a long backlog besides the bucket's copy.
	for count := scaled(*replacedMiB * 1024); topic.written < count; {
		topic.writeInBulk(min(count-topic.written, gibibyte), 1024)
		if store != nil {
			// Retention takes whole segments, so it leaves up to one more.
			topic.awaitEviction(topic.partitions * 2 * local / 1024)
		}
	}

	// An election of the controller would be another figure.
	victim := c.nodes[c.activeController().id%3]
	c.kill(victim)
	// Else the ISRs from before its death would end the wait.
	await("the node to leave the ISRs", 20*time.Millisecond, func() bool {
		return c.holdsEverywhere(func(it partition) bool { return it.Leader > 0 && !slices.Contains(it.ISR, victim.id) })
	})
	check(os.RemoveAll(victim.stem))
	syscall.Sync()
	began := time.Now()
	c.start(victim)
	await("full ISRs", 20*time.Millisecond, func() bool {
		return c.holdsEverywhere(func(it partition) bool { return len(it.ISR) == len(it.Replicas) })
	})
	seconds := time.Since(began).Seconds()

	c.note(shown(name+"until it is in every ISR, s"), seconds)
	c.note(shown(name+"on its disk then, MiB"), victim.diskMiB())
	topic.readOldest()
	return seconds
}

// holdsEverywhere says whether the running nodes see all partitions so, those of internal topics too.
func (c *cluster) holdsEverywhere(holds func(partition) bool) bool {
	for _, node := range c.nodes {
		if node.process == nil {
			continue
		}
		view, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.admin.SeedBrokers()[node.id-1])
		if err != nil || len(view.Topics) == 0 {
			return false
		}
		for _, topic := range view.Topics {
			if slices.ContainsFunc(topic.Partitions, func(it partition) bool { return !holds(it) }) {
				return false
			}
		}
	}
	return true
}

func (n *node) diskMiB() (sum float64) {
	check(filepath.Walk(n.stem, func(_ string, file fs.FileInfo, err error) error {
		// A file may have gone since.
		if err == nil {
			sum += float64(file.Size()) / mebibyte
		}
		return nil
	}))
	return sum
}

// readOldest fails unless each partition still begins with the first record that writeInBulk sent to it.
func (t *topic) readOldest() {
	for index := range t.partitions {
		start := map[string]map[int32]kgo.Offset{t.name: {int32(index): kgo.NewOffset().AtStart()}}
		// One batch at a time, so that each run reads as much.
		client := t.connect(kgo.ConsumePartitions(start), kgo.FetchMaxPartitionBytes(1))
		fetches := client.PollRecords(ctx, 1)
		check(fetches.Err())
		if oldest := fetches.Records()[0]; !bytes.Equal(oldest.Value, value(index*runLength, t.size)) {
			log.Fatalf("partition %d of %s begins with record %d", index, t.name, numberOf(oldest))
		}
		client.Close()
	}
}

func manyObjects(found *results) {
	// One batch fills a segment, and each segment becomes an object.
	const recordsEach, segmentBytes = 16, 17 << 10
	store := newBucket()
	defer store.remove()
	c := startOn(store, nil, found)
	defer c.remove()
	topic := c.create(len(c.nodes), c.nodes[0], settings{
		"remote.storage.enable": "true", "internal.segment.bytes": fmt.Sprint(segmentBytes), "local.retention.bytes": "0",
	})
	var memory []float64
	for _, objects := range []int{*fewObjects, 10 * *fewObjects} {
		// In equal steps, so that the larger case has no longer backlog on the disks.
		for topic.written < scaled(objects)*recordsEach {
			topic.writeInBulk(scaled(*fewObjects)*recordsEach, 1024, kgo.ProducerBatchMaxBytes(segmentBytes))
			topic.awaitEviction(0)
		}
		name := fmt.Sprintf("%d segments in the bucket: ", objects)
		c.note(shown(name+"objects, with the indexes"), float64(len(store.objects())))
		c.note(shown(name+"memory of all three nodes after the writes, MiB"), c.totalMemoryMiB())
		c.restartUnder()
		topic.awaitWhole()
		topic.readOldest()
		// Reading ahead, and a new leader's deletion of garbage, go on for a while.
		await("the cluster to rest", 0, func() bool { return c.idleFor(3*time.Second) < 10 })
		memory = append(memory, c.totalMemoryMiB())
		c.note(shown(name+"… after a restart and a read of the oldest records, MiB"), memory[len(memory)-1])
	}
	// The allocator alone moves it by some percent.
	c.note(atMost("Memory after that read, with ten times the objects over that with few", 1.1), memory[1]/memory[0])
}
