package redact_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// In these tables a secret is between « and », and ¦ separates a command's words.
var marked = regexp.MustCompile(`(?s)«(.*?)»`)

func givenAndWanted(example string) (given, wanted string) {
	// Scanners of repositories would take whole tokens for real ones.
	example = strings.NewReplacer("RANDOM", "Zq81mXv0Lp3TyB7cWk29RdNs5HfJ6uGa4E", "HEX", strings.Repeat("3fa9c01b", 5)).
		Replace(example)
	return marked.ReplaceAllString(example, "$1"), marked.ReplaceAllString(example, redact.Mark)
}

// commands must come out the same as words, and joined as a script.
var commands = []string{
	"--hf-token=«x»¦--hf_token¦«x»¦--hfToken¦«x»¦--HFToken=«x»¦--hftoken¦«x»¦-password¦«1234»¦--lr¦3",
	"env¦HF_TOKEN=«x»¦PGPASSWORD=«x»¦AWS_SECRET_ACCESS_KEY=«a/b+c=»¦HF_TOKEN_WRITE=«x»¦TOKEN2=«x»¦python",
	"+wandb.api_key=«x»¦++db.pass=«x»¦logger.wandb.key=«x»¦logger/comet.apiKey=«x»¦model.dim=8",
	"--api-key¦«x»¦--key¦«x»¦--client-secret¦«x»¦--auth¦«me:x»¦--credentials=«x»¦--s3-key¦«x»¦--access-key-id¦«x»",
	"--use_auth_token¦«x»¦--hub_token¦«x»¦--password¦«-X7f_q»¦--password¦«päss»¦--secret-for-db¦«x»",
	"-e¦HF_TOKEN=«x»¦--env=DB_PASSWORD=«x»¦-Djavax.ssl.keyStorePassword=«x»¦--export=ALL,HF_TOKEN=«x»,SEED=1",
	"--acme-key¦«RANDOM»¦--token-for-acme=«HEX»¦--acme_key=«123e4567-e89b-12d3-a456-426614174000»",
	"wandb¦login¦«HEX»¦wandb¦login¦--relogin¦«HEX»¦WANDB.API_KEY¦«HEX»",
	"sshpass¦-p¦«x»¦ssh¦-p¦22¦curl¦-u¦«me:x»¦python¦-u¦train.py¦docker¦login¦-u¦me¦-p¦«x»",
	"postgres://me:«x»@db/runs¦--db=redis://:«p@s:s»@db:6379/0¦s3://id:«a/b»@bucket¦https://«HEX»@github.com/a/b",
	"--dcgm-exporter¦me:«x»@localhost:9400¦--proxy=me:«x»@proxy.example¦https://x-access-token:«x»@github.com/a",
	"--data=https://h/a?v=1&sig=«a%2Fb»&x=2¦https://h/?X-Amz-Signature=«ab»&X-Amz-Expires=6¦https://h?token=«x»&a=b",
	"«hf_RANDOM»¦--x=«ghp_RANDOM»¦a,«sk-proj-RANDOM»¦«sk-RANDOM»¦«glpat-RANDOM»¦«AKIA" + "0123456789ABCDEF»",
	"out_«hf_RANDOM»",
	"«eyJRANDOM.eyJRANDOM.a-b»¦«xoxb-1-RANDOM»¦«nvapi-RANDOM»¦https://hooks.slack.com/services/«T0/B0/x»",
	"--neptune¦«eyJhcGlfYWRkcmVzcyI6RANDOM==»",
	`--config¦{"api_key":"«x»","lr":3,"db":{"password":«1234»},"api_keys":«["a","b"]»}¦{token:«x»,lr:3}`,
	"aws¦configure¦set¦aws_secret_access_key¦«a/b»¦MODEL.HF_TOKEN¦«x»¦--set¦db.password¦«x»¦wandb.api_key¦«x»",
	"--dbpass=«x»¦SSHPASS=«x»¦--email_pwd=«x»¦--mail-pass¦«x»¦--wandbkey=«x»¦--wandb-api¦«HEX»¦--wandb¦«HEX»",
	"wandb¦login¦--host¦https://w.example¦«HEX»",
	"mysql¦-h¦db¦-p«x»¦runs¦sshpass¦-p«x»¦ssh¦-p22¦curl¦-s¦-u«me:x»",
	"curl¦--user=«me:x»",

	"--ntoken¦50257¦--batch_token=4096¦--drop_token¦0.1¦--secret_loss_weight¦1.5¦--key=42¦PWD=/home/me",
	"--wandb_project¦llama3¦--api_base=http://h/v1¦--wandb_run_id¦HEX¦--bypass¦x¦mysql¦-p¦runs",
	"--max-tokens¦512¦--tokenizer¦gpt2¦--eos_token¦END¦--pad-token=PAD¦--tokens-per-step¦4096¦--key-dim¦64",
	"--use_auth_token¦--lr¦3¦--use_auth_token¦-v¦--use_auth_token¦True¦--use-token¦train.py¦--no-auth¦data¦--token=",
	"--revision¦HEX¦commit=HEX¦HEX¦--tokenizer_revision=HEX¦--cache-key¦HEX",
	"--run-id¦123e4567-e89b-12d3-a456-426614174000",
	"--eos_token_id¦2¦--token-budget¦9¦--hf-token-budget¦9¦--max_token¦9¦--flops-per-token¦6e9",
	"--input-key¦text¦--checkpoint_key=teacher¦--num_key_value_heads¦8¦--secret-dim¦8",
	"--keys¦a,b¦--monkey¦x¦--forward-pass¦fast",
	"--password-file¦/run/pw¦--token_path=t¦--api-key-env¦KEY¦--credentials¦/etc/gcp.json¦--author¦me¦--passes¦3",
	"--token¦$HF_TOKEN¦--token=${TOKEN}¦api_key=${oc.env:KEY}¦-e¦HF_TOKEN¦image¦TOKENIZERS_PARALLELISM=false",
	"hf_Longformer¦hf_dataset_name_for_the_second_run¦sk-learn-baseline-experiment-1¦task-RANDOM¦--signature¦default",
	"ssh://git@host:22/a¦git@github.com:a/b¦http://auth:8080/a@b¦img:1@sha256:HEX",
	"git+https://h/a.git@HEX¦model:v1@main",
}

// words have spaces or a shell's punctuation in them.
var words = []string{
	"--password¦«two words»¦--password=«a;b&c d»¦PASSWORD=«it's \"x\"»¦--env=PASSWORD=«a;b»",
	"-H¦Authorization: «Bearer x»¦--header=X-Api-Key: «x»¦-H¦Cookie: «a=b; c=d»",
	"--foo_token¦<|im_end|>¦--bar_token=[MASK]¦--modifier_token¦<new1>",
	"bash¦-lc¦HF_TOKEN=«x» make train",
	"ssh¦node¦HF_TOKEN=«x» python train.py¦--args¦--token=«x» --lr 3",
	"--pem¦-----BEGIN RSA PRIVATE KEY-----«\nabc\n»-----END RSA PRIVATE KEY-----",
}

var texts = []string{
	`export HF_TOKEN=«x»; a --password '«two words»' --token="«a\"b»" --secret «a\ b»&& b --token «x»|tee`,
	"a --token \\\n  «x» \\\n  --lr 3\nTOKEN=$(cat ~/.token) KEY=«${K:-x}» b",
	`curl -H "Authorization: Bearer «x»" -H 'X-Auth-Token: «x»' -H "Authorization: Basic «eA==»" -H "X: Bearer «x»"`,
	`login(token="«x»"); os.environ['HF_TOKEN'] = '«x»'; f(api_key=«x», lr=3); run(["--token", "«x»", "--lr"])`,
	`{"a": "{\"password\": \"«x y»\", \"lr\": 3}", "cmd": "a --token «x»","env": ["TOKEN=«x»", "A=b"]}`,
	"wandb:\n  api_key: «x»\n  project: a\nServer=db;Password=«x»;AccountKey=«a+b==»;",
	`a '--password=«two words»' --password '«it'\''s»' -c 'b --token '\''«a b»'\'' --lr 3' 'A_TOKEN=«x» python b.py'`,
	"gpuprof: python train.py --db postgres://me:«cutsho»...\na --use_auth_token\npython b.py",
	"gpuprof: python train.py --db http://localhost:80...\n4,096 tokens/s; get_token, secrets.py:12; a::token::b",
	`os.environ.setdefault('WANDB_API_KEY', '«x»'); os.environ.get("HF_TOKEN", "none")`,
	"HF_TOKEN=«x»: command not found",
	"open runs/secret: permission denied; the token is empty; use --token auto, or leave it out",
}

func TestCommand(t *testing.T) {
	for _, example := range slices.Concat(commands, words) {
		given, wanted := givenAndWanted(example)
		command := strings.Split(given, "¦")
		if got := strings.Join(redact.Command(command), "¦"); got != wanted {
			t.Errorf("\n got %s\nwant %s", got, wanted)
		}
		if strings.Join(command, "¦") != given {
			t.Errorf("the caller's %s became %q", given, command)
		}
		// A run is redacted when it is written, and again when it is read.
		if again := strings.Join(redact.Command(strings.Split(wanted, "¦")), "¦"); again != wanted {
			t.Errorf("\nagain %s\n want %s", again, wanted)
		}
	}
}

func TestText(t *testing.T) {
	for _, example := range slices.Concat(commands, texts) {
		given, wanted := givenAndWanted(strings.ReplaceAll(example, "¦", " "))
		for _, text := range []string{given, wanted} {
			if got := redact.Command([]string{"sh", "-c", text})[2]; got != wanted {
				t.Errorf("\n got %s\nwant %s", got, wanted)
			}
		}
	}
}

func TestReportKeepsTheLinesAfterACutSecret(t *testing.T) {
	given, wanted := givenAndWanted("gpuprof: a --password '«two wo...»\nBottleneck: the job's loader.\n")
	if got := redact.Report(given); got != wanted {
		t.Errorf("got %q", got)
	}
}

func FuzzCommand(f *testing.F) {
	var seeds []string
	for _, example := range slices.Concat(commands, words, texts) {
		given, _ := givenAndWanted(example)
		seeds = append(seeds, given)
	}
	tracertest.Fuzz(f, 200, func(t *testing.T, input string) {
		command := append(strings.Split(input, "¦"), "--password", "hunter2")
		clean := redact.Command(command)
		if len(clean) != len(command) || clean[len(clean)-1] != redact.Mark {
			t.Errorf("got %q", clean)
		}
		for i, word := range clean {
			if word != command[i] && !strings.Contains(word, redact.Mark) {
				t.Errorf("%q became %q, which does not show it", command[i], word)
			}
		}
	}, seeds...)
}
