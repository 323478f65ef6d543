//! Reads lines from any input, and decodes them into batches.

use crate::api::{DeadLetters, Filter, RunContext};
use rowtide_core::message::{self, Decoder, text_of};
use rowtide_core::{Batch, Error, Result, Step};
use std::io::{BufRead, BufReader, Read};

const MAX_LINE_BYTES: u64 = 1 << 30;
const READ_BYTES: usize = 1 << 20;

/// Gathers lines into batches.
pub(super) struct Parser<R> {
    input: BufReader<R>,
    name: String,
    filter: Filter,
    decoder: Decoder,
    /// The line that is being read, which may not be whole yet.
    line: Vec<u8>,
    /// How many bytes of the input have been decoded.
    pub bytes: u64,
    /// How many lines those were.
    pub lines: u64,
    /// A bad line, reported once the lines before it are passed on.
    failure: Option<Error>,
    /// Whether all but `schema` messages are passed over.
    pub only_schemas: bool,
    dead_letters: Option<Box<dyn DeadLetters>>,
}

impl<R: Read> Parser<R> {
    /// `name` is that of the input, for errors.
    pub fn new(input: R, name: String, filter: Filter, dead_letters: Option<Box<dyn DeadLetters>>) -> Self {
        Self {
            input: BufReader::with_capacity(READ_BYTES, input),
            name,
            filter,
            decoder: Decoder::default(),
            line: Vec::new(),
            bytes: 0,
            lines: 0,
            failure: None,
            only_schemas: false,
            dead_letters,
        }
    }

    /// A parser with the run's choice of tables, and its dead letters.
    pub fn for_run(input: R, name: String, context: &RunContext<'_>) -> Result<Self> {
        Ok(Self::new(input, name, context.setup.options.filter.clone(), (context.open_dead_letters)()?))
    }

    /// Forgets what has been read and not decoded, so that the input can go back to `bytes`.
    pub fn discard_read_ahead(&mut self) {
        self.line.clear();
        let buffered = self.input.buffer().len();
        self.input.consume(buffered);
    }

    /// Reads until the batch is full or the input pauses. `None` at its end. Unless `is_final`, a last line without its
    /// line break is taken to be still being written, and is kept for the next call.
    pub fn batch(&mut self, is_final: bool) -> Result<Option<Batch>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let mut batch = Batch::default();
        let first_line = self.lines;
        while !batch.is_full() && (self.lines == first_line || !self.input.buffer().is_empty()) {
            match self.read_line(is_final).and_then(|found| found.then(|| self.decode(&mut batch)).transpose()) {
                Ok(Some(())) => {}
                Ok(None) => break,
                Err(error) => {
                    let error = error.context(format!("{}, line {}", self.name, self.lines + 1));
                    self.failure =
                        Some(error.fix("mend or remove that line, and run again: the lines before it are applied"));
                    return Ok(Some(batch));
                }
            }
        }
        Ok((self.lines > first_line).then_some(batch))
    }

    /// Reads on into `line`. True if that is ready to be decoded.
    fn read_line(&mut self, is_final: bool) -> Result<bool> {
        let mut read = |limit: u64, line: &mut Vec<u8>| {
            let room = if line.ends_with(b"\n") { 0 } else { limit.saturating_sub(line.len() as u64) };
            (&mut self.input).take(room).read_until(b'\n', line).map_err(|error| Error::stop(error.to_string()))
        };
        read(READ_BYTES as u64, &mut self.line)?;
        // What is no message at all is refused without reading all of it.
        let is_object = self.dead_letters.is_some() || text_of(&self.line).first().is_none_or(|first| *first == b'{');
        if is_object && read(MAX_LINE_BYTES, &mut self.line).map(|_| self.line.len() as u64)? >= MAX_LINE_BYTES {
            return Err(Error::stop("it is longer than 1 GiB"));
        }
        Ok(self.line.ends_with(b"\n") || !is_object || (is_final && !self.line.is_empty()))
    }

    /// Adds `line` to the batch or to the dead letters, and counts it as read.
    fn decode(&mut self, batch: &mut Batch) -> Result<()> {
        let text = text_of(&self.line);
        if !text.is_empty() && (!self.only_schemas || message::peek(text).is_some_and(|(_, is_schema)| is_schema)) {
            match (self.decoder.decode(text, batch, |name| self.filter.admits(name)), &mut self.dead_letters) {
                (Err(error), Some(dead_letters)) => {
                    dead_letters.put(text, &error.context(format!("{}, line {}", self.name, self.lines + 1)))?
                }
                (outcome, _) => outcome?,
            }
        }
        self.bytes += self.line.len() as u64;
        self.lines += u64::from(self.line.ends_with(b"\n") || !text.is_empty());
        self.line.clear();
        self.line.shrink_to(READ_BYTES);
        Ok(())
    }
}

/// Passes the batch on, and waits until the target has room for more.
pub(super) fn emit(context: &RunContext<'_>, batch: Batch) -> Result<()> {
    if !batch.changes.is_empty() {
        context.dispatcher.push(Step::Batch(batch));
    }
    context.dispatcher.wait_for_room()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Cursor, Write};
    use std::sync::mpsc::{Sender, channel};

    /// A message that deletes the row with this id, without its line break.
    fn message(id: u32) -> String {
        use rowtide_core::{Cell, Column, ColumnType, Key, KeyPart, Op, Schema, Span, TableName, Version};
        let column = Column {
            id: 1,
            name: "id".into(),
            kind: ColumnType::parse("int").unwrap(),
            fill: None,
            traits: Default::default(),
        };
        let schema = Schema {
            name: TableName::new("shop", "orders"),
            generation: Version(1),
            revision: 1,
            columns: vec![column],
            key: vec![KeyPart { column: 0, prefix: None }],
            ..Schema::default()
        };
        let mut batch = Batch { origins: vec![Default::default()], ..Batch::default() };
        let row = Span::append(&mut batch.bytes, &Key::from_iter([Cell::Number(id.to_string().as_bytes())]).0);
        batch.push(&schema.into(), Version(2), Op::Delete, Some(row), None);
        let mut line = Vec::new();
        crate::api::MessageFormat::default().build().lines(&batch, &mut line).unwrap();
        String::from_utf8(line).unwrap().trim_end().to_owned()
    }

    fn parser<R: Read>(input: R) -> Parser<R> {
        Parser::new(input, "in.jsonl".into(), Filter::default(), None)
    }

    /// How many changes the next batch has.
    fn next(parser: &mut Parser<impl Read>, is_final: bool) -> Option<usize> {
        parser.batch(is_final).unwrap().map(|batch| batch.changes.len())
    }

    #[test]
    fn a_byte_order_mark_blank_lines_and_any_line_ending_are_read() {
        let text = format!("\u{feff}{}\r\n\r\n{}", message(1), message(2));
        let mut parser = parser(text.as_bytes());
        assert_eq!(next(&mut parser, true), Some(2));
        assert_eq!(next(&mut parser, true), None);
        assert_eq!(parser.lines, 3);
        assert_eq!(parser.bytes, text.len() as u64);
    }

    #[test]
    fn half_a_line_waits_for_its_rest() {
        let line = message(1) + "\n";
        let (front, back) = line.split_at(20);
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut parser = parser(file.reopen().unwrap());
        write!(file, "{line}{front}").unwrap();
        assert_eq!(next(&mut parser, false), Some(1));
        assert_eq!(next(&mut parser, false), None);
        assert_eq!(parser.bytes, line.len() as u64);
        write!(file, "{back}").unwrap();
        assert_eq!(next(&mut parser, false), Some(1));
        assert_eq!(parser.lines, 2);
    }

    #[test]
    fn the_lines_before_a_bad_one_are_passed_on_first() {
        let mut parser = parser(Cursor::new(format!("{}\n{{bad\n{}\n", message(1), message(2))));
        assert_eq!(next(&mut parser, true), Some(1));
        let error = parser.batch(true).err().unwrap();
        assert!(error.cause.starts_with("in.jsonl, line 2: "), "{error}");
        assert_eq!(parser.lines, 1);
    }

    struct Collector(Sender<Vec<u8>>);

    impl DeadLetters for Collector {
        fn append(&mut self, message: &[u8], _: &Error) -> Result<()> {
            self.0.send(message.to_vec()).unwrap();
            Ok(())
        }
    }

    #[test]
    fn with_dead_letters_a_bad_line_is_set_aside() {
        let (sender, letters) = channel();
        let mut parser = parser(Cursor::new(format!("{}\nbad\n{}\n", message(1), message(2))));
        parser.dead_letters = Some(Box::new(Collector(sender)));
        assert_eq!(next(&mut parser, true), Some(2));
        assert_eq!(Vec::from_iter(letters.try_iter()), [b"bad"]);
    }
}
