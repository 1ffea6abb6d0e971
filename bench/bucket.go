package main

// SeaweedFS on loopback, and as much of an S3 client as the measurements need.

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	bucketName = "bench"
	// The access key's id, and its secret too.
	bucketKey  = "test"
	identities = `{"identities": [{"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}],
		"actions": ["Admin", "Read", "Write", "List"]}]}`
)

type bucket struct {
	address string
	client  *http.Client
	server  *node
	// Each cluster needs a prefix of its own. This is the latest's.
	prefix string
}

func newBucket() *bucket {
	server := &node{stem: must(filepath.Abs(filepath.Join(*output, "seaweedfs")))}
	check(os.RemoveAll(server.stem))
	check(os.RemoveAll(server.stem + ".log"))
	check(os.MkdirAll(server.stem, 0o755))
	check(os.WriteFile(server.stem+"/s3.json", []byte(identities), 0o644))
	words := []string{
		*weedPath, "server", "-dir=" + server.stem, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=1024", fmt.Sprint("-volume.max=", 32+*replacedMiB/1024),
		"-s3", "-s3.port.iceberg=0", "-s3.config=" + server.stem + "/s3.json",
	}
	// It also takes each of these ports plus 10,000.
	addresses := freeAddresses(4)
	for index, service := range []string{"s3", "master", "volume", "filer"} {
		_, port, _ := strings.Cut(addresses[index], ":")
		words = append(words, "-"+service+".port="+port)
	}
	server.spawn(words)

	b := bucket{server: server}.at(addresses[0])
	// The first object has it make the bucket's seven volumes. Writes can stall until the last is there, 15 s later.
	for _, path := range []string{"", "/probe"} {
		await("SeaweedFS", 100*time.Millisecond, func() bool {
			return b.call(http.MethodPut, path, nil, path, io.Discard) == nil
		})
	}
	await("SeaweedFS's volumes", 100*time.Millisecond, func() bool {
		return len(must(filepath.Glob(server.stem+"/"+bucketName+"_*.dat"))) >= 7
	})
	return b
}

// at is the same bucket, over one connection to that address.
func (b bucket) at(address string) *bucket {
	b.address, b.client = address, &http.Client{Transport: &http.Transport{MaxConnsPerHost: 1, DisableCompression: true}}
	return &b
}

func (b *bucket) remove() {
	b.server.signal(syscall.SIGKILL)
	b.server.awaitExit()
	check(os.RemoveAll(b.server.stem))
	syscall.Sync()
}

// call signs its request with AWS Signature Version 4.
func (b *bucket) call(method, path string, query url.Values, body string, answer io.Writer) error {
	const signed, scope = "host;x-amz-content-sha256;x-amz-date", "/us-east-1/s3/aws4_request"
	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	path = "/" + bucketName + path
	now := time.Now().UTC().Format("20060102T150405Z")
	canonical := strings.Join([]string{
		method, path, query.Encode(),
		"host:" + b.address, "x-amz-content-sha256:" + hash(body), "x-amz-date:" + now, "", signed, hash(body),
	}, "\n")
	day := now[:8] + scope
	signature := []byte("AWS4" + bucketKey)
	for _, text := range append(strings.Split(day, "/"), "AWS4-HMAC-SHA256\n"+now+"\n"+day+"\n"+hash(canonical)) {
		code := hmac.New(sha256.New, signature)
		code.Write([]byte(text))
		signature = code.Sum(nil)
	}

	request := must(http.NewRequest(method, "http://"+b.address+path+"?"+query.Encode(), strings.NewReader(body)))
	request.Header.Set("X-Amz-Content-Sha256", hash(body))
	request.Header.Set("X-Amz-Date", now)
	request.Header.Set("Authorization",
		fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x", bucketKey, day, signed, signature))
	response, err := b.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	// The default buffer is small enough to slow a download.
	_, err = io.CopyBuffer(struct{ io.Writer }{answer}, response.Body, make([]byte, 256<<10))
	return err
}

type object struct {
	Key  string
	Size int
}

// objects are those that hold the latest cluster's records, and their indexes.
func (b *bucket) objects() []object {
	return b.list("objects")
}

func (b *bucket) list(folder string) (all []object) {
	query := url.Values{"list-type": {"2"}, "prefix": {b.prefix + "/" + folder + "/"}}
	for {
		var answer strings.Builder
		var page struct {
			Contents              []object
			IsTruncated           bool
			NextContinuationToken string
		}
		check(b.call(http.MethodGet, "", query, "", &answer))
		check(xml.Unmarshal([]byte(answer.String()), &page))
		all = append(all, page.Contents...)
		if !page.IsTruncated {
			return all
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
}

// download returns the seconds that it took to get one object after the other.
func (b *bucket) download(objects []object) float64 {
	began := time.Now()
	for _, it := range objects {
		check(b.call(http.MethodGet, "/"+it.Key, nil, "", io.Discard))
	}
	return time.Since(began).Seconds()
}

func mebibytesOf(objects []object) (sum float64) {
	for _, it := range objects {
		sum += float64(it.Size) / mebibyte
	}
	return sum
}
