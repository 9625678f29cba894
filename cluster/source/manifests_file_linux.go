package source

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

const maxManifestBytes = 64 << 20

type fileState uint8

const (
	fileUsed     fileState = iota + 1
	fileOpen               // a program has the file open for writing
	fileDeferred           // more pieces may be appended, so the file is not used before deferredUntil
	fileBroken
)

// manifestFile is the state of one file after a scan. A change of the file produces a new manifestFile.
type manifestFile struct {
	state   fileState
	changed time.Time
	good    *manifest // the last content that was used; nil if there was none
	version fileVersion

	deferredUntil time.Time
	fault         error
	// mentions is set for a broken file. It holds the names of the known objects that occur in the file's
	// text.
	mentions sets.Set[string]
}

// fileVersion describes the content last read while no writer had the file open.
type fileVersion struct {
	info fs.FileInfo
	sum  [sha256.Size]byte
}

// refresh reads the file at the path target, and returns the file's new state. It returns old itself if
// nothing has changed.
func (f *folder) refresh(old *manifestFile, target string, now time.Time) *manifestFile {
	file := &manifestFile{changed: now, good: old.good, version: old.version, deferredUntil: old.deferredUntil}
	data, info, err := loadRegular(target)
	if err != nil {
		if old.fault != nil && old.fault.Error() == err.Error() {
			return old
		}
		file.state = fileBroken
		file.fault = err
		file.version = fileVersion{}
		return file
	}
	version := fileVersion{info: info, sum: sha256.Sum256(data)}
	same := version.sum == old.version.sum && old.state != fileOpen
	switch {
	case same && (old.state != fileDeferred || now.Before(old.deferredUntil)):
		old.version = version // the file may have been replaced by a copy
		return old
	case isBeingWritten(target, info):
		if old.state == fileOpen {
			return old
		}
		file.state = fileOpen
		return file
	case same:
		file.changed = old.changed
	default:
		file.version = version
		file.deferredUntil = old.usableAt(target, data, info, now)
	}
	if now.Before(file.deferredUntil) {
		file.state = fileDeferred
		return file
	}

	content, err := decodeManifest(data, &f.convert)
	if len(data) == 0 && old.good != nil {
		// Probably a shell's ">" emptied the file, and the command that should fill the file failed.
		err = errors.New("the file is empty; remove it to delete its objects")
	}
	if err != nil {
		file.state = fileBroken
		file.fault = err
		file.mentions = f.objects.namesIn(data)
		return file
	}
	file.state = fileUsed
	file.good = content
	return file
}

// usableAt returns the time from which data, the file's new content, may be used. The zero time means at once. A
// script that writes with ">" and then ">>" closes the file after each piece, so only a quiet period shows that the
// script has finished. A file that was renamed over an earlier version counts as complete.
func (m *manifestFile) usableAt(target string, data []byte, info fs.FileInfo, now time.Time) time.Time {
	var inPieces bool
	switch last := m.version.info; {
	case last == nil:
		inPieces = now.Sub(info.ModTime()).Abs() < gracePeriod && wasRewritten(target)
	case !os.SameFile(last, info):
	case int64(len(data)) > last.Size() && sha256.Sum256(data[:last.Size()]) == m.version.sum && now.Sub(m.changed) < gracePeriod:
		inPieces = true
	case m.state == fileDeferred || now.Before(m.deferredUntil):
		return m.deferredUntil // do not extend the wait, or a file that is often rewritten would never be used
	default:
		inPieces = m.good != nil && countLines(data) < m.good.lines
	}
	if inPieces {
		return now.Add(gracePeriod)
	}
	return time.Time{}
}

// mayDeclare reports whether the file is broken and may hold the named object, which no other file declares. A broken
// file may hold the object if its text has the object's name, or if the file has changed since the object went
// missing, as when a file is renamed.
func (m *manifestFile) mayDeclare(name cluster.Name, missingSince time.Time) bool {
	return m.state == fileBroken && (m.mentions.Has(strings.ToLower(name.Name)) || !m.changed.Before(missingSince))
}

// loadRegular reads a regular file, and returns its content and its FileInfo from before the read. It refuses pipes
// and devices, on which a read could block for ever, and files larger than maxManifestBytes.
func loadRegular(path string) ([]byte, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	}
	data, err := yamlfile.Load(path, maxManifestBytes)
	return data, info, err
}
