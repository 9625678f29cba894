package yamlfile

const (
	// maxDepth is how deeply maps and lists may nest.
	maxDepth = 64
	// maxAliasBytes is roughly how much text the aliases of one file may expand to.
	maxAliasBytes = 8 << 20
	// maxEntries is how many keys and list entries a document may have. Parsing an entry costs hundreds of bytes of
	// memory, however short the entry's text is. Each item of a List counts as a document of its own, if the List is
	// in JSON or in YAML's block style.
	maxEntries = 200_000
	// maxDocuments is how many documents a file may have.
	maxDocuments = 200_000
)

// budget holds how many alias bytes and documents the rest of a file may still use.
type budget struct{ aliasBytes, documents int }

func (b *budget) takeDocument(line int) error {
	b.documents--
	if b.documents < 0 {
		return errTooManyDocuments(line)
	}
	return nil
}

func errTooDeep(line int) *Error { return Errorf(line, "nested more than %d levels deep", maxDepth) }

func errTooManyEntries(line int) *Error {
	return Errorf(line, "the document that starts here has more than %d keys and list entries; split it", maxEntries)
}

func errTooManyDocuments(line int) *Error {
	return Errorf(line, "more than %d documents and items; split the file", maxDocuments)
}

// keyLines maps each key of one mapping to its line, to detect duplicate keys. The libraries' own checks do
// not fit. The check of yaml/v3 needs quadratic time. The strict mode of sigs.k8s.io/yaml rejects a key that
// overrides a key merged in with "<<".
type keyLines map[string]int

func (k keyLines) add(key string, line int) error {
	if first, ok := k[key]; ok {
		return Errorf(line, "key %.200q is already set on line %d", key, first)
	}
	k[key] = line
	return nil
}
