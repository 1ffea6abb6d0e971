package main

// A compacted topic whose keys come and go. Record 2k writes key k, and record 2(k+lifetime)+1 deletes it, except for
// a few keys that stay for good.

import (
	"log"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const lifetime = 1000

var keys = newStream("keys", func(partition int32, number int64) ([]byte, []byte) {
	if number%2 == 0 {
		return numbered(100)(partition, number/2)
	}
	deleted := number/2 - lifetime
	if stays(deleted) {
		deleted = -1
	}
	key, _ := numbered(0)(partition, deleted)
	return key, nil
})

func stays(key int64) bool {
	return key%500 == 0
}

// tableAt gives the keys that have a value once the records below end are applied.
func tableAt(end int64) map[int64]bool {
	table := map[int64]bool{}
	for key := int64(0); 2*key < end; key++ {
		if stays(key) || 2*(key+lifetime)+1 >= end {
			table[key] = true
		}
	}
	return table
}

// rebuildTables reads whole partitions. A lost value is missing from the table, and a lost tombstone leaves one too many.
func rebuildTables(c cluster) {
	rebuilt := newCounter(nil, "tables rebuilt from the %s", c.name)
	removed := newCounter(nil, "records that compaction removed from the %s", c.name)
	var mostRemoved [partitions]int64
	for range time.Tick(5 * time.Second) {
		partition := rand.Int32N(partitions)
		client := c.read(keys.topic, map[int32]kgo.Offset{partition: kgo.NewOffset().At(0)})
		table := map[int64]bool{}
		var end, count int64
		// Only at the high watermark has a reader seen every record that made compaction remove another.
		for isAtEnd := false; !isAtEnd; {
			poll(ctx, c, client).EachPartition(func(fetched kgo.FetchTopicPartition) {
				for _, record := range fetched.Records {
					keys.expect(c, record, record.Offset)
					if record.Value == nil {
						delete(table, recordKey(record))
					} else {
						table[recordKey(record)] = true
					}
					end, count = record.Offset+1, count+1
					isAtEnd = end == fetched.HighWatermark
				}
			})
		}
		client.Close()
		if expected := tableAt(end); !maps.Equal(table, expected) {
			log.Fatalf("%s: %s:%d has %d keys at offset %d, which are not the %d that were written",
				c.name, keys.topic, partition, len(table), end, len(expected))
		}
		rebuilt.Add(1)
		if more := end - count - mostRemoved[partition]; more > 0 {
			mostRemoved[partition] += more
			removed.Add(more)
		}
	}
}
