// Contender runs redsync and rueidislock for the benchmark. See benches/rust/src/order.rs for its orders.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

type order struct {
	library, port, name     string
	threads, names          int
	hold, pause, start, end int64
}

func now() int64 { return time.Now().UnixNano() }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A cycle takes a lock, calls work, and releases.
type cycle func(work func())

// A library gives the cycle for a name.
type library func(name string) cycle

func connect(o order) library {
	address := "127.0.0.1:" + o.port
	if strings.HasPrefix(o.library, "rueidislock") {
		option := rueidislock.LockerOption{ClientOption: rueidis.ClientOption{InitAddress: []string{address}}}
		if o.library == "rueidislock-1key" {
			option.KeyMajority = 1
		}
		locker := must(rueidislock.NewLocker(option))
		return func(name string) cycle {
			return func(work func()) {
				_, release, err := locker.WithContext(context.Background(), name)
				defer must(release, err)()
				work()
			}
		}
	}
	var pools []redsyncredis.Pool
	for _, port := range strings.Split(o.port, ",") {
		client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port, PoolSize: 64})
		pools = append(pools, goredis.NewPool(client))
	}
	locks := redsync.New(pools...)
	options := []redsync.Option{redsync.WithTries(math.MaxInt)}
	if o.library == "redsync-1ms" {
		options = append(options, redsync.WithRetryDelay(time.Millisecond))
	}
	return func(name string) cycle {
		mutex := locks.NewMutex(name, options...)
		return func(work func()) {
			must(mutex, mutex.Lock())
			work()
			must(mutex.Unlock())
		}
	}
}

func contend(locks library, o order, thread int) [][3]int64 {
	locked := locks(fmt.Sprint(o.name, thread%o.names))
	var holds [][3]int64
	time.Sleep(time.Duration(o.start - now()))
	for asked := now(); asked < o.end; asked = now() {
		locked(func() {
			entered := now()
			time.Sleep(time.Duration(o.hold))
			holds = append(holds, [3]int64{asked, entered, now()})
		})
		time.Sleep(time.Duration(o.pause))
	}
	return holds
}

func main() {
	clients := map[string]library{}
	out := bufio.NewWriter(os.Stdout)
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done") {
		var o order
		if _, err := fmt.Fscan(strings.NewReader(lines.Text()), &o.library, &o.port, &o.name,
			&o.threads, &o.names, &o.hold, &o.pause, &o.start, &o.end); err != nil {
			log.Fatal(err)
		}
		key := o.library + " " + o.port
		if clients[key] == nil {
			clients[key] = connect(o)
		}
		results := make([][][3]int64, o.threads)
		var group sync.WaitGroup
		for thread := range results {
			group.Go(func() { results[thread] = contend(clients[key], o, thread) })
		}
		group.Wait()
		for thread, holds := range results {
			for _, hold := range holds {
				fmt.Fprintln(out, thread%o.names, "alone", hold[0], hold[1], hold[2])
			}
		}
		if err := out.Flush(); err != nil {
			log.Fatal(err)
		}
	}
}
