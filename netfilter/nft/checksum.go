package nft

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// google/nftables 0.3 sends a write's checksum flags only together with a checksum type,
// and an IPv6 header has no checksum. So a placeholder stands for "no type" until the message is encoded.
const noChecksumPlaceholder = 0xffff4950

// replaceChecksumPlaceholder returns the attributes of an encoded rule with "no checksum" in place of each placeholder.
func replaceChecksumPlaceholder(rule []byte) []byte {
	attribute := func(checksumType uint32) []byte {
		header := binary.NativeEndian.AppendUint16(nil, unix.SizeofNlAttr+4)
		header = binary.NativeEndian.AppendUint16(header, unix.NFTA_PAYLOAD_CSUM_TYPE)
		return binary.BigEndian.AppendUint32(header, checksumType)
	}
	return bytes.ReplaceAll(rule, attribute(noChecksumPlaceholder), attribute(unix.NFT_PAYLOAD_CSUM_NONE))
}
