//! A template as minijinja's instructions.

use std::sync::{Arc, LazyLock};

use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Span, ast};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Tuple, ValueKind};
use minijinja::{Error, Value};

use super::language::{CHECK_ITEMS, RAW};
use super::value::{items, strings};

type Step = (Instruction<'static>, Option<Span>);

pub struct Code {
    pub source: &'static str,
    /// Copied out of minijinja's own list, which reserves 12 KiB however short the template is.
    steps: Box<[Step]>,
    /// It is exactly one `{{ }}`, and leaves that value where other code writes text.
    pub is_one_value: bool,
}

/// Bash's `${#a[@]}` must not open a comment. Other delimiters make a slower lexer, so they are used only then.
pub fn syntax_for(source: &str) -> SyntaxConfig {
    fn syntax(comment_start: &'static str, comment_end: &'static str) -> SyntaxConfig {
        let mut builder = SyntaxConfig::builder();
        builder.comment_delimiters(comment_start, comment_end).keep_trailing_newline(true);
        builder.build().expect("distinct delimiters")
    }
    static USUAL: LazyLock<SyntaxConfig> = LazyLock::new(|| syntax("{#", "#}"));
    static NO_COMMENTS: LazyLock<SyntaxConfig> = LazyLock::new(|| syntax("\0{", "}\0"));
    if source.contains("{#") { NO_COMMENTS.clone() } else { USUAL.clone() }
}

impl Code {
    pub fn compile(source: &'static str) -> Result<Code, Error> {
        let parsed = machinery::parse(source, "", syntax_for(source))?;
        let ast::Stmt::Template(template) = &parsed else { unreachable!("a parse gives a template") };
        let mut generator = CodeGenerator::new("", source);
        let is_one_value = if let [ast::Stmt::EmitExpr(emit)] = &template.children[..] {
            generator.compile_expr(&emit.expr);
            true
        } else {
            generator.compile_stmt(&parsed);
            false
        };
        let instructions = generator.finish().0;
        let steps = (0..).map_while(|index| {
            let instruction = match instructions.get(index)? {
                Instruction::LoadConst(constant) => Instruction::LoadConst(addressable(constant)),
                other => other.clone(),
            };
            Some((instruction, instructions.get_span(index)))
        });
        Ok(Code { source, steps: steps.collect(), is_one_value })
    }

    pub fn get(&self, index: usize) -> Option<&Instruction<'static>> {
        self.steps.get(index).map(|(instruction, _)| instruction)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Instruction<'static>> {
        self.steps.iter().map(|(instruction, _)| instruction)
    }

    pub fn to_instructions(&self) -> Instructions<'static> {
        let mut instructions = Instructions::new("", self.source);
        for (instruction, span) in self.steps.iter().cloned() {
            match span {
                Some(span) => instructions.add_with_span(instruction, span),
                None => instructions.add(instruction),
            };
        }
        instructions
    }

    /// The strings and the plain text that are written in it.
    pub fn literals(&self) -> impl Iterator<Item = Arc<str>> {
        self.iter().flat_map(|instruction| match instruction {
            Instruction::LoadConst(value) => strings(value),
            Instruction::EmitRaw(text) => vec![Arc::from(*text)],
            _ => Vec::new(),
        })
    }

    /// Adds the two rules that minijinja has no setting for:
    ///
    /// - What a block or macro captures is plain text, to be marked for the shell only when that is written in turn.
    /// - A list or table holds nothing undefined, unless it is about to be asked whether it does.
    pub fn with_own_rules(self) -> Code {
        if !self.iter().any(|instruction| makes_collection(instruction) || captures(instruction)) {
            return self;
        }
        let filter = |name| Instruction::ApplyFilter(name, Some(1), NO_FILTER_SLOT);
        let (mut steps, mut moved_to) = (Vec::<Step>::new(), Vec::new());
        for (index, ((instruction, span), is_captured)) in self.steps.iter().zip(self.captured()).enumerate() {
            moved_to.push(steps.len() as u32);
            if is_captured && matches!(instruction, Instruction::Emit) {
                steps.push((filter(RAW), *span));
            }
            steps.push((instruction.clone(), *span));
            if makes_collection(instruction) && !self.get(index + 1).is_some_and(handles_undefined) {
                steps.push((filter(CHECK_ITEMS), *span));
            }
        }
        moved_to.push(steps.len() as u32);
        for target in steps.iter_mut().filter_map(|(instruction, _)| jump_target(instruction)) {
            *target = moved_to[*target as usize];
        }
        Code { steps: steps.into(), ..self }
    }

    /// For each instruction, whether what it writes is captured.
    fn captured(&self) -> Vec<bool> {
        let mut opened = vec![0_i32; self.steps.len()];
        for (index, instruction) in self.iter().enumerate() {
            match instruction {
                Instruction::BeginCapture(_) => opened[index] += 1,
                Instruction::BuildMacro(_, body, _) => opened[*body as usize] += 1,
                Instruction::EndCapture | Instruction::Return => opened[index] -= 1,
                _ => {}
            }
        }
        let depths = opened.into_iter().scan(0, |depth, change| {
            *depth += change;
            Some(*depth)
        });
        depths.map(|depth| depth > 0).collect()
    }
}

/// The filter is looked up by its name each time.
const NO_FILTER_SLOT: u8 = u8::MAX;

/// A short string is otherwise copied along with its value, and `file()` knows a literal by its address.
fn addressable(constant: &Value) -> Value {
    let parts = || items(constant).map(|item| addressable(&item));
    match constant.kind() {
        ValueKind::String => constant.to_str().into(),
        ValueKind::Seq if constant.is_tuple() => Tuple::from(parts().collect::<Vec<_>>()).into(),
        ValueKind::Seq => parts().collect(),
        ValueKind::Map if !constant.is_kwargs() => Value::from_pairs(
            parts().map(|key| (key.clone(), addressable(&constant.get_item(&key).unwrap_or_default()))),
        ),
        _ => constant.clone(),
    }
}

fn captures(instruction: &Instruction) -> bool {
    matches!(instruction, Instruction::BeginCapture(_) | Instruction::BuildMacro(..))
}

fn makes_collection(instruction: &Instruction) -> bool {
    use Instruction::{ApplyFilter, BuildKwargs, BuildList, BuildMap, BuildTuple};
    matches!(instruction, BuildList(_) | BuildTuple(_) | BuildMap(_) | BuildKwargs(_) | ApplyFilter("map", ..))
}

/// It is the argument of `select('defined')`, `reject('undefined')` or `map('default')`.
fn handles_undefined(instruction: &Instruction) -> bool {
    matches!(instruction, Instruction::LoadConst(name) if matches!(name.as_str(), Some("defined" | "undefined" | "default")))
}

fn jump_target<'a>(instruction: &'a mut Instruction) -> Option<&'a mut u32> {
    match instruction {
        Instruction::Iterate(target)
        | Instruction::Jump(target)
        | Instruction::JumpIfFalse(target)
        | Instruction::JumpIfFalseOrPop(target)
        | Instruction::JumpIfTrueOrPop(target)
        | Instruction::BuildMacro(_, target, _) => Some(target),
        _ => None,
    }
}
