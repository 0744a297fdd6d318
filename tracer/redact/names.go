package redact

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/utils/set"
)

// kind is what a name says of its value.
type kind int

const (
	ordinary kind = iota
	// doubtful is for names such as --foo-key, whose value is a secret only if it looks random.
	doubtful
	secret
)

func setOf(words string) set.Set[string] { return set.New(strings.Fields(words)...) }

var (
	// secretEndings need no separator before them, as in PGPASSWORD.
	secretEndings = strings.Fields(`password passwords passwd passphrase secret secrets credential credentials creds
		apikey apikeys accesskey secretkey privatekey authkey authorization sshpass`)
	// As a name's last word, these say that its value is about a secret, as in --password-file.
	aboutSecret = setOf(`file files filename path dir name env var url uri endpoint stdin type length len size dim
		format mode method provider manager store backend header prompt timeout ttl py sh`)
	// These have other uses, and are secret alone or after one of owners.
	ambiguous = setOf(`key pass pw pwd pat`)
	owners    = setOf(`api access private auth app client account license licence subscription encryption signing
		master admin root user login service session ssh ssl tls db database sql mysql pg postgres redis mongo smtp ftp
		proxy registry docker git github gh gitlab hf hub huggingface wandb comet neptune mlflow clearml ngc kaggle
		openai anthropic gemini google azure aws s3 minio mail email rabbitmq mq ldap`)
	// Before "token" or "key", these make it a part of a model, its vocabulary or its data.
	modelWords = setOf(`eos bos eot eod eop sos pad padding unk mask sep cls class blank start end stop special
		image img video audio vision placeholder initializer instance prefix suffix think lang language
		per max min num n first last next new top cache sort`)
	// These hint at a secret from anywhere in a name. The last are for `wandb login KEY`.
	hints = setOf(`token tokens key keys auth sig signature webhook login relogin`)
)

// wordsOf splits hf_token, hf-token, hfToken and HFToken alike. It drops a word's number, as in TOKEN_2.
func wordsOf(name string) (words []string) {
	isUpper := func(i int) bool { return unicode.IsUpper(rune(name[i])) }
	isLower := func(i int) bool { return i < len(name) && unicode.IsLower(rune(name[i])) }
	var spaced strings.Builder
	for i, letter := range name {
		if i > 0 && isUpper(i) && (!isUpper(i-1) || isLower(i+1)) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(letter))
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune(" +-_.", r) }
	for word := range strings.FieldsFuncSeq(spaced.String(), isSeparator) {
		if !owners.Has(word) {
			word = strings.TrimRight(word, "0123456789")
		}
		if word != "" {
			words = append(words, word)
		}
	}
	return words
}

func kindOf(name string) kind {
	words := wordsOf(name)
	if len(words) == 0 {
		return ordinary
	}
	last, before := words[len(words)-1], ""
	if len(words) > 1 {
		before = words[len(words)-2]
	}
	if aboutSecret.Has(last) || words[0] == "no" || modelWords.Has(before) && (last == "token" || last == "key") {
		return ordinary
	}
	for i, word := range words {
		isOwned := i > 0 && owners.Has(words[i-1]) && (word == "token" || word == "key" || word == "keys")
		hasEnding := func(ending string) bool { return strings.HasSuffix(word, ending) }
		// HF_TOKEN_WRITE is one, and --hf-token-budget is not.
		if slices.ContainsFunc(secretEndings, hasEnding) || isOwned && (i == len(words)-1 || isVariable(name)) {
			return secret
		}
	}
	switch {
	case strings.HasSuffix(last, "token"), last == "auth", last == "cookie", last == "bearer", last == "jwt":
		return secret
	case ambiguous.Has(last) && (before == "" || owners.Has(before)), isGluedToOwner(last):
		return secret
	case strings.HasSuffix(strings.Join(words, "_"), "access_key_id"):
		return secret
	case ambiguous.Has(last), last == "api", last == "wandb", hints.HasAny(words...):
		return doubtful
	}
	return ordinary
}

// isGluedToOwner is true of wandbkey and dbpass.
func isGluedToOwner(word string) bool {
	for ending := range ambiguous {
		if owner, found := strings.CutSuffix(word, ending); found && owners.Has(owner) {
			return true
		}
	}
	return false
}

func isVariable(name string) bool { return name == strings.ToUpper(name) }

var (
	// harmless is a switch's value, a reference to a secret that is elsewhere, or a token of a vocabulary.
	harmless = regexp.MustCompile(`^(` +
		`(?i:true|false|yes|no|on|off|none|null|auto|[01])?|` + Mark + `\.*|` +
		`\$[A-Z_][A-Z_0-9]*|\$\{(\w+|oc\.env:\w+)\}|\$\((cat |<)[^()]*\)|` +
		`[\w~./-]+\.(py|sh|json|ya?ml|toml|txt|pem)|` +
		`<[|/]?[a-z_]+\d?\|?>|\[(MASK|PAD|UNK|SEP|CLS)\]` +
		`)$`)
	shortNumber  = regexp.MustCompile(`^\d{1,6}(\.\d+)?(e-?\d+)?$`)
	passwordName = regexp.MustCompile(`(?i)pass|pw`)
	// flag leaves out what a generator of passwords would start with a dash.
	flag = regexp.MustCompile(`^(--$|--[a-zA-Z][\w.-]*(=|$)|-[a-zA-Z][a-z_-]*\d*(=|$))`)
	// random is a long stretch with no separator, or a UUID.
	random = regexp.MustCompile(`[[:alnum:]+]{16,}|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
)

func looksRandom(value string) bool {
	return slices.ContainsFunc(random.FindAllString(value, -1), func(part string) bool {
		return strings.ContainsFunc(part, unicode.IsDigit) && strings.ContainsFunc(part, unicode.IsLetter)
	})
}

func isSecret(k kind, value string) bool {
	return (k == secret || k == doubtful && looksRandom(value)) && !harmless.MatchString(value)
}

// isQuantity is true of --ntoken 50257 and --drop_token 0.1. Only a password is ever so short a number.
func isQuantity(name, value string) bool {
	return shortNumber.MatchString(value) && !passwordName.MatchString(name)
}

func isSecretOf(name string, k kind, value string) bool {
	return isSecret(k, value) && !isQuantity(name, value) && name != "PWD"
}

// followsName is for a word with only a space between it and a name, which may be a switch that takes no value.
func followsName(name, word string) bool {
	k := kindOf(name)
	// In `docker run -e HF_TOKEN image` and in prose, the name has no value. In `DB.PASSWORD x` it has.
	isSetting := strings.HasPrefix(name, "-") || name == "Bearer" || strings.HasPrefix(name, "aws_") ||
		strings.Contains(strings.TrimRight(name, "."), ".")
	if !isSetting {
		k = min(k, doubtful)
	}
	return isSecretOf(name, k, word) && !flag.MatchString(word)
}

// shortFlags has the flags that take a password for one program, and mean other things to the rest.
var shortFlags = map[string][]string{
	"sshpass": {"-p"}, "login": {"-p"}, "curl": {"-u", "--user"}, "redis-cli": {"-a"}, "mysql": {}, "mysqldump": {},
}

// programAfter gives the key of shortFlags that the words so far are arguments of, or "".
func programAfter(program, word string) string {
	switch name := path.Base(word); {
	case shortFlags[name] != nil:
		return name
	case name == "ssh", strings.HasPrefix(name, "python"), strings.HasSuffix(name, ".py"):
		return ""
	}
	return program
}

func isShortPassword(program, name, word string) bool {
	return slices.Contains(shortFlags[program], name) && isSecret(secret, word)
}
