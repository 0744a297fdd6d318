package redact

import (
	"regexp"
	"strings"
)

// tokens are known by how their issuers start them.
var tokens = []string{
	`(?:hf|api_org)_[[:alnum:]]{20,}`,                                      // Hugging Face
	`gh[pousr]_[[:alnum:]]{20,}|github_pat_\w{20,}`,                        // GitHub
	`gl(?:pat|dt|rt|ptt|cbt)-[\w.-]{20,}`,                                  // GitLab
	`sk-(?:proj|ant|svcacct|admin|or)-[\w-]{20,}|sk-[[:alnum:]]{20,}`,      // OpenAI, Anthropic
	`(?:AKIA|ASIA)[A-Z0-9]{16}\b`,                                          // AWS
	`AIza[\w-]{30,}|ya29\.[\w.-]{20,}`,                                     // Google
	`xox[abeprs]-\d[\w-]{10,}`,                                             // Slack
	`wandb_v1_\w{20,}|local-[[:xdigit:]]{40}\b`,                            // Weights & Biases
	`nvapi-[\w-]{20,}`,                                                     // NVIDIA
	`eyJhcGlfYWRkcmVzcyI6[\w+/=]+`,                                         // Neptune
	`dapi[[:xdigit:]]{32}`,                                                 // Databricks
	`pypi-Ag[\w-]{20,}|dckr_pat_[\w-]{20,}|hvs\.[\w-]{20,}`,                // PyPI, Docker Hub, Vault
	`(?:npm|gsk|r8|sk_live|sk_test)_[[:alnum:]]{24,}|xai-[[:alnum:]]{24,}`, // npm, Groq, Replicate, Stripe, xAI
	`eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?`,                                 // A JSON Web Token
}

// shapes each have the secret as their only group. Text without the clue is spared the search.
var shapes = []struct {
	clue    string
	pattern *regexp.Regexp
	// isSecret, if it is set, has the last word.
	isSecret func(string) bool
}{
	// People leave @ and / unescaped in a URL's password. Digits before a slash are a port.
	{clue: "@", pattern: regexp.MustCompile(`://[^\s/:"\[]*:([^\s/"]+|\d*[^\s/"\d][^\s"@]*)@`)},
	// A title was cut before the @.
	{clue: "...", pattern: regexp.MustCompile(`(?m)://[^\s/:"\[@]*:(\d*[^\s/"\d@.][^\s/"@]*)\.\.\.$`)},
	// The scheme is left out. What follows must be a host, since image:tag@sha256:... has none.
	{clue: "@", pattern: regexp.MustCompile(
		`(?:^|[\s="'])[\w.-]+:([^\s/"']+)@(?:localhost|[\w.-]+(?::\d{2,5}\b|/|\.[a-z]{2,}\b)|(?:\d+\.){3}\d)`)},
	// A token stands in for a URL's user.
	{clue: "@", pattern: regexp.MustCompile(`://([\w.%-]+)(?::[^\s/]*)?@`), isSecret: looksRandom},
	// A password is joined to its flag.
	{clue: " -p", pattern: regexp.MustCompile(`\b(?:mysql\w*(?: [^\s;&|]+)*?|sshpass) -p([^\s;&|"']+)`)},
	{clue: "curl", pattern: regexp.MustCompile(`\bcurl(?: [^\s;&|]+)*? (?:-u|--user=)([^\s:;&|"']+:[^\s;&|"']+)`)},
	{clue: "login", pattern: regexp.MustCompile(`\blogin(?: [^\s;&|]+)*? ([[:xdigit:]]{40})\b`)},
	{clue: "hook", pattern: regexp.MustCompile(`(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/([\w/-]+)`)},
	{clue: "PRIVATE KEY", pattern: regexp.MustCompile(`(?s)BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END|$)`)},
	{pattern: regexp.MustCompile(`(?:^|[^[:alnum:]]|%3D|%20|\\n)(` + strings.Join(tokens, "|") + `)`)},
}

// byShape replaces the secrets that need no name to give them away.
func byShape(text string) string {
	for _, shape := range shapes {
		if !strings.Contains(text, shape.clue) {
			continue
		}
		var clean strings.Builder
		copied := 0
		for _, at := range shape.pattern.FindAllStringSubmatchIndex(text, -1) {
			if found := text[at[2]:at[3]]; isSecret(secret, found) && (shape.isSecret == nil || shape.isSecret(found)) {
				clean.WriteString(text[copied:at[2]] + Mark)
				copied = at[3]
			}
		}
		text = clean.String() + text[copied:]
	}
	return text
}
