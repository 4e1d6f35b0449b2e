// One reading by franz-go. It takes the flags of `Task`, and prints a `Reading`.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// slices keeps slices for another use.
type slices[T any] struct{ pool sync.Pool }

func (s *slices[T]) get(length int) []T {
	if kept, ok := s.pool.Get().(*[]T); ok && cap(*kept) >= length {
		return (*kept)[:length]
	}
	return make([]T, length, length+length/4)
}

func (s *slices[T]) put(slice []T) { s.pool.Put(&slice) }

// pools has all that franz-go lets a program reuse.
type pools struct {
	expanded slices[byte]
	wire     slices[kmsg.Record]
	records  slices[kgo.Record]
}

func (p *pools) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return p.expanded.get(16 << 10)[:0]
}
func (p *pools) PutDecompressBytes(slice []byte)      { p.expanded.put(slice) }
func (p *pools) GetKRecords(length int) []kmsg.Record { return p.wire.get(length) }
func (p *pools) PutKRecords(slice []kmsg.Record)      { p.wire.put(slice) }
func (p *pools) GetRecords(length int) []kgo.Record   { return p.records.get(length) }
func (p *pools) PutRecords(slice []kgo.Record)        { p.records.put(slice) }

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func main() {
	bootstrap := flag.String("bootstrap", "", "")
	topic := flag.String("topic", "", "")
	wanted := flag.Int("records", 0, "")
	way := flag.String("way", "", "")
	output := flag.String("output", "", "")
	flag.Parse()
	options := []kgo.Opt{kgo.SeedBrokers(*bootstrap), kgo.ConsumerGroup(rand.Text()), kgo.ConsumeTopics(*topic)}
	if strings.HasSuffix(*way, "small-fetches") {
		options = append(options, kgo.FetchMaxBytes(4<<20))
	}
	isPooled := strings.HasPrefix(*way, "pooled")
	if isPooled {
		options = append(options, kgo.WithPools(new(pools)))
	}
	var records, sum int
	var start time.Time
	var cpu float64
	tally := func(record *kgo.Record) {
		if records == 0 {
			start, cpu = time.Now(), cpuSeconds()
		}
		records++
		sum += int(record.Offset) + len(record.Key) + len(record.Value)
	}
	finish := func() {
		fmt.Printf(`{"records":%d,"sum":%d,"seconds":%f,"cpu_seconds":%f}`+"\n",
			records, sum, time.Since(start).Seconds(), cpuSeconds()-cpu)
	}
	if *output != "" {
		transformer := newTransformer(options, *output)
		defer transformer.session.Close()
		for records < *wanted {
			transformer.transact(func(record *kgo.Record) {
				tally(record)
				transformer.send(record)
				if isPooled {
					record.Recycle()
				}
			}, func() bool { return records < *wanted })
		}
		finish()
		return
	}
	client, err := kgo.NewClient(options...)
	check(err)
	defer client.Close()
	for records < *wanted {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			tally(record)
			if isPooled {
				record.Recycle()
			}
		})
	}
	finish()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
