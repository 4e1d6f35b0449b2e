package main

import (
	"context"
	"crypto/rand"
	"log"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const commitInterval = 100 * time.Millisecond

// transformer writes records in capitals, in transactions with their offsets.
type transformer struct {
	session *kgo.GroupTransactSession
	records sync.Pool
	recycle func(*kgo.Record, error)
}

func newTransformer(options []kgo.Opt, output string) *transformer {
	session, err := kgo.NewGroupTransactSession(append(options,
		kgo.TransactionalID(rand.Text()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DefaultProduceTopic(output),
		kgo.ProducerLinger(5*time.Millisecond),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(50_000),
	)...)
	check(err)
	t := &transformer{session: session}
	t.records.New = func() any { return new(kgo.Record) }
	t.recycle = func(record *kgo.Record, err error) {
		check(err)
		t.records.Put(record)
	}
	return t
}

func (t *transformer) send(input *kgo.Record) {
	record := t.records.Get().(*kgo.Record)
	*record = kgo.Record{Key: append(record.Key[:0], input.Key...), Value: append(record.Value[:0], input.Value...)}
	for at, letter := range record.Value {
		if 'a' <= letter && letter <= 'z' {
			record.Value[at] = letter - 'a' + 'A'
		}
	}
	t.session.Produce(context.Background(), record, t.recycle)
}

// transact runs one transaction, which starts once there is a record.
func (t *transformer) transact(each func(*kgo.Record), wantsMore func() bool) {
	fetches := t.session.PollFetches(context.Background())
	check(t.session.Begin())
	for start := time.Now(); ; fetches = t.session.PollFetches(context.Background()) {
		check(fetches.Err())
		fetches.EachRecord(each)
		if time.Since(start) >= commitInterval || !wantsMore() {
			break
		}
	}
	committed, err := t.session.End(context.Background(), kgo.TryCommit)
	check(err)
	if !committed {
		log.Fatal("a transaction was aborted")
	}
}
